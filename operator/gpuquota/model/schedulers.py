"""Queues of the batch schedulers that keep quotas of their own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple


class Scheduler(StrEnum):
    VOLCANO = "Volcano"
    YUNIKORN = "YuniKorn"
    KAI = "KAI Scheduler"


class QueueName(NamedTuple):
    scheduler: Scheduler
    name: str  # empty: the scheduler chooses
    group: str = ""  # the pod's PodGroup, which may name the queue in its place


@dataclass(frozen=True, slots=True)
class SchedulerQueue:
    scheduler: Scheduler
    name: str  # of a PodGroup: namespace/name
    title: str  # for a message, such as Queue/research
    caps: Mapping[str, Fraction] = field(default_factory=dict)  # by extended resource
    parent: str = ""
