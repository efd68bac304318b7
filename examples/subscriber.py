"""A whole client in plain pyzmq: python subscriber.py [ADDRESS]"""

import json
import sys

import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5556")
socket.subscribe("event/")  # or "event/dog/" for one class

while True:
    topic, body = socket.recv_multipart()
    event = json.loads(body)
    print(event["time"], event["source"], event["label"], event["type"], flush=True)
