"""What /metrics shows."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_SIZES = tuple(2**power for power in range(12))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, namespace="winnow", registry=registry)
        gauge = partial(Gauge, namespace="winnow", registry=registry)
        timer = partial(Histogram, namespace="winnow", registry=registry, buckets=_SECONDS)
        sizes = partial(timer, buckets=_SIZES)
        self.requests = counter("requests", "Requests; 499 is a hang-up.", ["route", "status"])
        self.seconds = timer("request_seconds", "Time to the last byte.", ["route"])
        self.queued = gauge("queued", "Responses and samples waiting or in work.")
        self.batch_size = sizes("batch_size", "Responses in a batch.", ["pool"])
        self.generated = counter("generated_tokens", "Tokens drawn.", ["pool"])
        self.failures = counter("failures", "Items with no result.", ["pool", "kind"])
        self.stand_ins = counter("on_failure_rewards", "Rewards from --on-failure.", ["route"])
        self.replicas = gauge("replicas", "Replicas that are ready.", ["pool"])
        self.restarts = counter("replica_restarts", "Replicas that died.", ["pool"])
