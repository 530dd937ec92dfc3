"""Runs and faults in turn, so that both last the whole time however fast the machine is.

The seed fixes the runs, the replies, and the faults with their order and lengths. Where each fault
lands depends on timing too.
"""

import asyncio
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from tests.chaos import judge
from tests.chaos.customer import Customer, Story
from tests.chaos.faults import KINDS, Fault, Saboteur
from tests.chaos.graphs import WORKLOADS, ledger

_SECONDS_BETWEEN_FAULTS = (1, 3.5)
_MAX_OPEN_RUNS = 60
_STUCK_SECONDS = 240


@dataclass
class Report:
    stories: list[Story]
    faults: list[Fault]
    executions: list[dict] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)
    open_at_faults: list[int] = field(default_factory=list)
    seconds: float = 0

    @property
    def violations(self):
        conduct = [judge.Violation(judge.CONDUCT, "a worker", what) for what in self.complaints]
        return conduct + judge.judge(self.stories, self.executions, self.faults)

    def __str__(self):
        stories, violations = self.stories, self.violations
        requests = [request for story in stories for request in story.requests.values()]
        events = Counter(event.type for story in stories for event in story.events)
        effects = Counter((each["thread"], each["label"]) for each in self.executions)
        kinds = Counter(fault.kind for fault in self.faults)
        broken = Counter(violation.rule for violation in violations)
        sections = {
            f"{len(stories)} runs in {self.seconds:.0f} s": Counter(
                story.workload.graph for story in stories
            ),
            f"{len(self.faults)} faults": {kind: kinds[kind] for kind in KINDS},
            "What they led to": {
                "faults with runs open": sum(map(bool, self.open_at_faults)),
                "effects": len(effects),
                "effects cut off and run again": sum(times > 1 for times in effects.values()),
                "streams of text begun again": events["reset"],
                "requests raced for": len(requests),
                "of them outcome_unknown": sum(r.kind == "outcome_unknown" for r in requests),
                "events": events.total(),
            },
            f"{len(violations)} violations": {rule: broken[rule] for rule in judge.RULES},
        }
        lines = [f"{where}: {rule}: {what}" for rule, where, what in violations]
        for title, counts in sections.items():
            lines += [title, *(f"{count:8}  {name}" for name, count in counts.items())]
        return "\n".join(lines)


async def unleash(cluster, seed, runs, faults, workloads=WORKLOADS, on_fault=lambda fault: None):
    dice, began = random.Random(seed), time.monotonic()
    stories = [Story(workloads[n % len(workloads)], f"chaos-{seed}-{n}") for n in range(runs)]
    dice.shuffle(stories)
    report, saboteur = Report(stories, faults), Saboteur(cluster, random.Random(seed))
    room, active = asyncio.Semaphore(_MAX_OPEN_RUNS), set()

    async def follow(customer):
        active.add(customer)
        with suppress(TimeoutError):  # the judge will say where it stuck
            await asyncio.wait_for(customer.see_it_through(), _STUCK_SECONDS)
        active.remove(customer)
        room.release()

    async with httpx.AsyncClient(timeout=45, limits=httpx.Limits(max_connections=None)) as http:
        customers = [Customer(http, cluster.urls, story) for story in stories]
        async with asyncio.TaskGroup() as tasks:
            for turn, fault in enumerate(faults):
                share = customers[turn :: len(faults)]
                gap = dice.uniform(*_SECONDS_BETWEEN_FAULTS) / (len(share) + 1)
                for customer in share:
                    await asyncio.sleep(gap)
                    await room.acquire()
                    tasks.create_task(follow(customer))
                await asyncio.sleep(gap)
                begun = asyncio.Event()
                tasks.create_task(saboteur.inflict(fault, begun))
                await begun.wait()
                report.open_at_faults.append(len(active))
                on_fault(fault)
        for customer in customers:
            if customer.story.run:
                await asyncio.wait_for(customer.look_back(), _STUCK_SECONDS)
    saboteur.check_survivors()
    report.executions, report.complaints = ledger.entries("began"), saboteur.complaints
    report.seconds = time.monotonic() - began
    return report
