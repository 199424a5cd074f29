"""A server that stays up for its users, as `serve` starts it."""

from typing import TYPE_CHECKING, ClassVar

from llmdyno.workloads.base import Point, Prepared, Workload
from llmdyno.workloads.options import WorkOptions
from llmdyno.workloads.serving import Serving

if TYPE_CHECKING:
    from llmdyno.workloads.subject import Subject


class EndpointPoint(Point, kw_only=True):
    ALWAYS_WRITTEN: ClassVar = (*Point.ALWAYS_WRITTEN, "media_urls", "bench")

    media_urls: bool = False  # whether the engine may fetch the URLs that requests name
    bench: dict[str, int] | bool = False  # a short load, to measure once it is up


class Endpoint(Workload[EndpointPoint]):
    name = task = "serve"
    point_type = EndpointPoint
    headlines = Serving.headlines
    columns = Serving.columns
    starts_engine = needs_server = True

    def prepare(self, options: WorkOptions, subject: "Subject") -> Prepared:
        point = EndpointPoint(id=self.name, workload=self.name)
        return Prepared(point, settings={"prefix_caching": None, "attention_backend": None})  # left to the engine
