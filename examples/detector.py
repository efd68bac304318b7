"""The Python API, with no daemon: python detector.py [FILE]"""

import sys

from sedstream import Detector
from sedstream.audio.demo import demo_scene

detector = Detector.load()

if len(sys.argv) > 1:  # a file, at full speed
    for event in detector.detect(sys.argv[1]):
        print(f"{event.label} from {event.onset:.2f} to {event.offset:.2f} s")
else:  # samples as they come, here from a synthetic scene
    samples, rate_hz = demo_scene()
    for start in range(0, len(samples), 1024):
        for event in detector.feed(samples[start : start + 1024], rate_hz=rate_hz):
            print(f"{event.label} {event.type}, known at {event.detected:.2f} s")
    for event in detector.flush():
        print(f"{event.label} {event.type}, at the end")
