"""The positions of all fields in the actors' memory, in 64-bit words.

`mem` is shared by all participants of a system. It holds a control block for each actor, and a link for each pair of
sender and receiver. Each of its words has one writer, since a GPU is not sure to update mapped host memory atomically.
`own` is one participant's private memory, and holds its end of each of its links.
"""

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.types import fields_of
from lanewise.language.mail import HEADER, HEADER_BYTES, MAGIC, PRIORITIES, VERSION, words_of

LINE = 16
"""Words with different writers lie this far apart, a pair of cache lines, to prevent false sharing."""

# A slot of a ring holds one envelope. Where two fields share a word, the second is its high half.
_WORD = {field.path[0]: field.offset // 8 for field in fields_of(HEADER)}
MAGIC_AND_VERSION, TYPE_ID, ENVELOPE_ID = _WORD["magic"], _WORD["type_id"], _WORD["envelope_id"]
CORRELATION_ID, SOURCE, TARGET = _WORD["correlation_id"], _WORD["source_kernel"], _WORD["target_kernel"]
HLC_WALL, HLC_LOGICAL = _WORD["hlc_wall"], _WORD["hlc_logical"]
NODE_AND_PRIORITY, SIZE_AND_FLAGS = _WORD["hlc_node"], _WORD["payload_size"]
FIELD_WORDS, PAYLOAD = words_of(HEADER), HEADER_BYTES // 8
SIGNATURE = MAGIC | VERSION << 32
LOW_HALF = (1 << 32) - 1

# A link starts with these counts. A ring for each priority follows, or a single ring in a link to the host.
SENT = 0
"""The number of messages sent. `SENT + p` counts those of priority `p` from 1; the remainder have priority 0."""
TAKEN, DELIVERED = LINE, LINE + 1
"""The messages that the consumer has read, and the responses that the host has handed to its user or skipped."""
LINK_WORDS = 2 * LINE

# An actor's control block. The host writes `COMMAND`, and the actor writes the rest.
COMMAND = 0
PAUSED, STOPPING, HALTED, COMMAND_STEP = 1, 2, 4, 8
"""The flags of a command. Above them is a sequence number, so that no two commands are equal."""
STATE = LINE
OPEN, CLOSED, ENDED = range(3)
ACKNOWLEDGED, BLOCKED, CORRUPT = range(LINE + 1, LINE + 4)
"""Three words that the host watches.

- `ACKNOWLEDGED` is the last pausing command that the actor has seen.
- `BLOCKED` is 0, or during a blocked send the number of that wait, with the receiver in the low `RECEIVER_BITS`.
- `CORRUPT` counts the envelopes that it has skipped.
"""
RECEIVER_BITS = 16
PROCESSED, COMPLETED = 2 * LINE, 2 * LINE + 1
"""The messages whose handler has returned, and the envelopes (corrupt ones too) that will cause no further send."""
CONTROL_WORDS = 3 * LINE

# One end of a link. `COUNT` is its own total, and `POSITION + p` its own count for priority `p`. `SEEN` and `KNOWN + p`
# cache the same counts of the other end.
LINK, RING_SLOTS, STRIDE, CAPACITY, PEER, PEER_ID, PEER_WAKEUP, COUNT, SEEN, POSITION = range(10)
KNOWN = POSITION + PRIORITIES
END_WORDS = KNOWN + PRIORITIES

# The start of every participant's private memory. The first five words are the addresses of the host's functions.
NOW, WAIT, WAKE, LOCK, UNLOCK, WAKEUP, KERNEL_ID, NODE, WALL, LOGICAL, SKEW, LAST_ID, COMMON_WORDS = range(13)

# The rest of an actor's private memory. `INPUTS` holds the position of its first receiving end. `OUTPUTS` holds the
# position of its end of the link to the host, and `OUTPUTS + k` that for its k-th address parameter.
CONTROL, MESSAGE_TYPE, MESSAGE_SIZE, INPUTS, INPUT_COUNT, NEXT_INPUT = range(COMMON_WORDS, COMMON_WORDS + 6)
CONSUMED, SKIPPED, WAITS, IS_CLOSED, CLOCK_LOCK = range(NEXT_INPUT + 1, NEXT_INPUT + 6)
CAUSE, CAUSE_PRIORITY, CAUSE_NUMBER, OUTPUTS = range(CLOCK_LOCK + 1, CLOCK_LOCK + 5)
"""The first three are the correlation id, priority and number of the message that the handler was called with."""

# The staging buffer, through which thread 0 and its block exchange data. It starts with the last header taken.
TAKEN_COUNT = FIELD_WORDS
"""How many messages have been taken."""
ANSWER = TAKEN_COUNT + 1
STAGED = ANSWER + 3

REQUESTS = (
    *("begin", "next", "finish", "end", "send", "try_send", "respond", "try_recv", "peek", "stop"),
    *("pending", "output_size", "should_stop", "hlc_now", "hlc_tick", "hlc_update"),
)
"""The requests of `actor_end.perform`, in the order of their numbers."""
BEGIN, NEXT, FINISH, END, SEND, TRY_SEND, RESPOND, TRY_RECV, PEEK, STOP = range(10)
PENDING, OUTPUT_SIZE, SHOULD_STOP, HLC_NOW, HLC_TICK, HLC_UPDATE = range(10, 16)

# The rest of the host's private memory. It ends in a port for each actor: the host's state for that actor.
MUTEX, HAS_ENDED, ASKS, LONGEST_SLEEP, PORT_COUNT, PORTS = range(COMMON_WORDS, COMMON_WORDS + 6)
REQUEST_END, RESPONSE_END = 0, END_WORDS
PORT_CONTROL, REQUEST_TYPE, REQUEST_SIZE, RESPONSE_WORDS, REJECTED = range(2 * END_WORDS, 2 * END_WORDS + 5)
INBOX, INBOX_SLOTS, INBOX_HEAD, INBOX_TAIL, ALWAYS_ANSWERS = range(REJECTED + 1, REJECTED + 6)
"""The inbox is a ring buffer in the heap. It holds the unread responses, without their reserved bytes."""
TYPES, TYPES_END, PORT_WORDS = range(ALWAYS_ANSWERS + 1, ALWAYS_ANSWERS + 4)
"""The bounds of a list, after the ports, of the type id and the size of each kind of response that the actor sends."""

# A call of `host_end.serve`: its fields, its operations and its statuses. `FIRST_ID` is the id of the first envelope
# sent, and `CALL_DATA` has room for one envelope.
OPERATION, PORT, PRIORITY, WANTED, DATA, TIMEOUT, PROGRESS, FIRST_ID, ANSWERED, NEXT_ASK, STATUS, CALL_DATA = range(12)
POST, ASK, CANCEL_ASK, AWAIT, TAKE, COLLECT, READ, SET_COMMAND, SHUT_DOWN, RESIZE_INBOX = range(10)
DONE, WAITING, REFUSED, SYSTEM_ENDED, INBOX_FULL = range(5)
"""The status `INBOX_FULL + k` means that the inbox of port `k` must grow before the call can go on."""


def aligned_words(count: int) -> NDArray[np.int64]:
    """Zeroed memory that shares no pair of cache lines with anything else."""
    words = np.zeros(count + 2 * LINE, np.int64)
    start = -words.ctypes.data // 8 % LINE
    return words[start : start + count]
