// A whole client in Node.js: npm install, then node subscriber.mjs [ADDRESS]

import { Subscriber } from "zeromq";

const socket = new Subscriber();
socket.connect(process.argv[2] ?? "tcp://127.0.0.1:5556");
socket.subscribe("event/"); // or "event/dog/" for one class

for await (const [, body] of socket) {
  const event = JSON.parse(body);
  console.log(event.time, event.source, event.label, event.type);
}
