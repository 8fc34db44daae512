"""The figures that the tracing of congestion rests on, each with its reason. The others are in `[thresholds]`."""

# A healthy port waits for a few percent of its active time at most.
SLIGHT_STALL_RATIO = 0.06
# Three senders that take turns at a link wait for two thirds of their active time. No healthy collective waits more.
SEVERE_STALL_RATIO = 0.75
# Two ports are read at different moments, so shares of the time that are truly equal differ by up to this factor.
SAME_FACTOR = 1.1
# Two ports of one switch, or a port and its feeder, are read together and agree more closely.
EXACT_FACTOR = SAME_FACTOR**0.5
# A job whose communication takes this many times as long as it would on a free fabric is losing time.
SLOWED_FACTOR = SAME_FACTOR**2
# Stray traffic, such as logs and data loading, adds up to this share of the time to any link.
STRAY_RATIO = 0.03
# Most of a job's adapters send at its pace. Under a third send more, as a hot expert or a checkpoint's writer does.
PACE_QUANTILE = 0.7
# An adapter that sends less than this share of what its job's busiest one does takes no part in the collectives.
BYSTANDER_RATIO = 0.15
# A link that is busy for this much of the time is in the way of most bursts, whenever they come.
MOSTLY_BUSY_RATIO = 2 / 3
# A link that is busy for less of the time than this is free when most bursts come, so its load alone proves nothing.
LIGHT_RATIO = 0.25
# A link that carries this many times what any one sender puts out has the bursts of two on it, and one must wait.
DOUBLED_FACTOR = 2 / SAME_FACTOR
# A link that carries this many times as much has the bursts of more than two senders on it.
TRIPLED_FACTOR = 2 * SLOWED_FACTOR
# Parallel links that average this share of a full one's load would gain too little from a better spread of the routes.
NO_ROOM_RATIO = 0.75
# The hosts of one job on one leaf wait alike, but a few have their peers on that leaf. This share of them must agree.
MOST_RATIO = 0.75
# Traffic that leaves its link free for more of the time than it takes is brief, as a healthy checkpoint is.
BRIEF_RATIO = 0.5
# A counter that goes round many times between readings is lower in half of them. A slow drift wraps seldom.
WRAPPING_RATIO = 0.3
# A host port that sends for less of the time than this sends next to nothing.
SILENT_RATIO = 0.003
# A port that was blocked so badly that it sent next to nothing would wait for more of the time than this.
BRIEF_WAIT_RATIO = 0.2
# The bytes that pass between two readings are those of a full link, less its headers and its pauses.
FULL_RATIO = 0.85
