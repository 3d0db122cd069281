"""What /metrics shows."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_SIZES = tuple(2**power for power in range(12))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"winnow_{name}", help, labels, registry=registry)

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"winnow_{name}", help, labels, registry=registry)

        def histogram(name: str, help: str, label: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"winnow_{name}", help, [label], buckets=buckets, registry=registry)

        self.requests = counter("requests", "Requests; 499 is a hang-up.", "route", "status")
        self.seconds = histogram("request_seconds", "Time to the last byte.", "route", _SECONDS)
        self.queued = gauge("queued", "Responses and samples waiting or in work.")
        self.batch_size = histogram("batch_size", "Responses in a batch.", "pool", _SIZES)
        self.generated = counter("generated_tokens", "Tokens drawn.", "pool")
        self.failures = counter("failures", "Items with no result.", "pool", "kind")
        self.stand_ins = counter("on_failure_rewards", "Rewards from --on-failure.", "route")
        self.replicas = gauge("replicas", "Replicas that are ready.", "pool")
        self.restarts = counter("replica_restarts", "Replicas that died.", "pool")
