"""A packet-by-packet network with credits, to check the fluid model against. One packet a slot is line rate."""

from collections import Counter, defaultdict, deque

import numpy as np

BUFFER_PACKETS = 48


def path(fabric, routes, sender, receiver):
    links = [2 * sender]
    while links[-1] != 2 * receiver + 1:
        links.append(int(routes.table[fabric.head[links[-1]], receiver]))
    return links


def run(fabric, routes, job, drains=(), slots=4000):
    """Each link's share of the time spent sending, and spent with data queued and no credit."""
    rng, line = np.random.default_rng(0), fabric.shape.gbps
    queues = defaultdict(lambda: defaultdict(deque))  # by egress link, then by the link whose buffer holds the packet
    held, turn, allowance = Counter(), Counter(), Counter()
    sent, waited = np.zeros((2, fabric.links))
    flows = [
        (path(fabric, routes, s, r), gbps / line)
        for s, r, gbps in zip(job.senders, job.receivers, job.gbps, strict=True)
    ]
    due = rng.random(len(flows))
    speeds = {link: routes.gbps[link] / line for links, _ in flows for link in links}
    sinks = {links[-1]: dict(drains).get(links[-1] // 2, line) / line for links, _ in flows}
    order = sorted(speeds, key=lambda link: -fabric.stage[link])
    for slot in range(-slots // 2, slots):
        for index, (links, rate) in enumerate(flows):
            due[index] += rate
            if due[index] >= 1:
                due[index] -= 1
                queues[links[0]][None].append(links[1:])
        for link, rate in sinks.items():
            held[link] = max(held[link] - rate, 0)
        for link in order:
            allowance[link] = min(allowance[link], 1 - speeds[link]) + speeds[link]
            inputs = list(queues[link])
            ready = [index % len(inputs) for index in range(turn[link], turn[link] + len(inputs))]
            ready = [index for index in ready if queues[link][inputs[index]]]
            if not ready or allowance[link] < 1:
                continue
            if held[link] > BUFFER_PACKETS - 1:
                waited[link] += slot >= 0
                continue
            rest = queues[link][inputs[ready[0]]].popleft()
            held[inputs[ready[0]]] -= 1
            held[link] += 1
            allowance[link] -= 1
            turn[link] = ready[0] + 1
            sent[link] += (slot >= 0) / speeds[link]
            if rest:
                queues[rest[0]][link].append(rest[1:])
    return sent / slots, waited / slots
