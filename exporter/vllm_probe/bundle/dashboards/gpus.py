"""The workers' GPUs, as NVIDIA's DCGM exporter sees them."""

from collections.abc import Iterator

from vllm_probe.bundle.dashboards.panels import Panel, Series, graph
from vllm_probe.bundle.dashboards.style import BLUE, GREY
from vllm_probe.bundle.promql import copied

_NO_DCGM = "No data: needs NVIDIA's DCGM exporter, with pod, host or node names that match the workers'"
_WHOSE = "Of each pod's GPUs or, outside Kubernetes, each host's."
_REASONS = "DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"
"""One bit field, under its present name and its old one."""
_POD = "(?:[^/]+/)??([^/:]+)(?::[^/]+)?(?:/[0-9]+)?"
"""Its name may follow its namespace, and be followed by a port or a data-parallel rank."""
_HOST = "([^:/.]+).*"
"""Either side may lack the domain."""


def _ours(metric: str) -> dict[str, str]:
    """For each way of matching. A pod's node is left out, since it has other pods' GPUs too."""
    # Unless it honours labels, Prometheus renames the pod that uses a GPU to `exported_pod`.
    of_pods = copied(copied(metric, "pod", "exported_pod"), "namespace", "exported_namespace")
    of_hosts = copied(copied(metric, "host", "Hostname", _HOST), "host", "hostname", _HOST)
    pods = copied('worker_info{worker_namespace!=""}', "pod", "worker", _POD)
    hosts = copied('worker_info{worker_namespace=""}', "host", "worker", _HOST)
    nodes = copied('worker_info{worker_namespace="", worker_node!=""}', "host", "worker_node", _HOST)
    return {
        "pod": f"{of_pods} and on (namespace, pod) {copied(pods, 'namespace', 'worker_namespace')}",
        "host": f"{of_hosts} and on (host) {hosts}",
        "node": f"{of_hosts} and on (host) {nodes}",
    }


def _lines(worst: str, metric: str, test: str = "") -> Iterator[Series]:
    for way, gpus in _ours(metric).items():
        by, legend = ("namespace, pod", "{{pod}}") if way == "pod" else ("host", "{{host}}")
        yield Series(f"{worst} by ({by}) (({gpus}){test})", legend)


def _graph(title: str, description: str, lines: Iterator[Series]) -> Panel:
    return graph(title, f"{_WHOSE} {description}", "none", *lines, empty=_NO_DCGM, step="coarse")


CLOCK = _graph(
    "GPU clock, in MHz",
    "The lowest SM clock. A slow worker whose clock is below its peers' is held back.",
    _lines("min", "DCGM_FI_DEV_SM_CLOCK"),
)
TEMPERATURE = _graph(
    "GPU temperature, in \N{DEGREE SIGN}C", "The hottest.", _lines("max", "DCGM_FI_DEV_GPU_TEMP")
)
THROTTLED = graph(
    "GPU throttled",
    f"{_WHOSE} 1 while power, heat or the hardware holds a clock down. Healthy GPUs under full load "
    "reach their power cap too, so compare the clocks.",
    "none",
    # The two lowest bits mean idle and a chosen clock, and those from the ninth on are no slowdown.
    *(line for metric in _REASONS for line in _lines("max", metric, " % 256 >= bool 4")),
    empty=f"No data: needs {_REASONS[0]} among the DCGM exporter's counters",
    soft_max=1,
    decimals=0,
    step="coarse",
)
VRAM = graph(
    "VRAM, in bytes",
    "GPU memory from NVIDIA's DCGM exporter, for the chosen workers' pods or, outside Kubernetes, their "
    "hosts or nodes. vLLM claims its share at start, so a flat line says nothing of load.",
    "bytes",
    *(
        Series(f"sum(max by (UUID, GPU_I_ID) ({gpus})) * 2^20", f"{part.lower()}, by {way}", colour)
        for part, colour in (("USED", BLUE), ("FREE", GREY))
        for way, gpus in _ours(f"DCGM_FI_DEV_FB_{part}").items()
    ),
    empty=_NO_DCGM,
)
