"""A client of the runtime's pools that keeps all that it is told."""

from dataclasses import dataclass

from winnow.records import Group, Problem
from winnow.runtime.pool import Client
from winnow.runtime.tasks import Task


@dataclass(slots=True, eq=False)
class Word(Task):
    text: str


def words(group, texts, size=100):
    return [Word(group, size, text) for text in texts]


class Collector(Client):
    def __init__(self):
        self.results, self.started, self.lost = [], [], 0

    def pack(self, tasks):
        return Group(Problem("", str(tasks[0].group)), [task.text for task in tasks])

    def finished(self, results):
        self.results += results

    def worker_started(self, info):
        self.started.append(info)

    def worker_lost(self):
        self.lost += 1
