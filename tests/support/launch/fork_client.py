"""Has `fork_server.py` run the command in this process's place, and ends as the command did.

Usage: `fork_client.py SOCKET ARGUMENT...`. It uses `_socket`, since `socket` would double its time.
"""

import _socket
import marshal
import os
import struct
import sys

requests = _socket.socket(fileno=int(sys.argv[1]))
line, far_end = _socket.socketpair()
descriptors = struct.pack("4i", 0, 1, 2, far_end.fileno())
requests.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
far_end.close()
with open("/proc/self/environ", "rb") as variables:
    line.sendall(marshal.dumps((sys.argv[2:], variables.read(), os.getcwd(), os.umask(0))))
status = int(line.recv(16))
if status < 0:
    import signal

    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
os._exit(status)
