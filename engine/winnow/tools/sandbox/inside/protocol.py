"""What both sides of the sandbox's wall agree on.

The fork server takes `[FORK, seed]`, with a socket and a file for output, and answers with a
process id, or with minus an errno. It takes `[END, that id]`, and answers with the exit status. An
interpreter takes each cell as a line of JSON, and answers with one byte.
"""

FORK, END = "fork", "end"
READY, DONE, RAISED, OUT_OF_MEMORY = b"r", b"d", b"e", b"m"

SCRATCH = "/scratch"  # a sample's own disk, in memory
PROCESSES = 32  # and threads, for each sample
DISK_BYTES = 64 << 20
FILES = 4096  # on that disk
OPEN_FILES = 256
NOBODY = 65534  # the user that root's samples run as: the limit on processes does not bind root
