"""A slow device: `slow_worker.py SECONDS WORKER` takes at least that long over each candidate."""

import subprocess
import sys
import time

JOB = b"\x12"  # the second field of a request, which only drops come before

seconds = float(sys.argv[1])
worker = subprocess.Popen([sys.argv[2]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def message_from(stream):
    length = stream.read(8)
    return length + stream.read(int.from_bytes(length, "little"))


def send(stream, data):
    stream.write(data)
    stream.flush()


send(sys.stdout.buffer, worker.stdout.readline() + message_from(worker.stdout))
while request := message_from(sys.stdin.buffer):
    done = time.monotonic() + seconds * (request[8:9] == JOB)
    send(worker.stdin, request)
    reply = message_from(worker.stdout)
    time.sleep(max(done - time.monotonic(), 0))
    send(sys.stdout.buffer, reply)
