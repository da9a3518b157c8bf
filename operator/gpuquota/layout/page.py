"""The report as one HTML page that loads nothing and runs nothing."""

import jinja2

from gpuquota.layout import wording
from gpuquota.layout.mig_config import as_yaml
from gpuquota.layout.steps import CONFIG_FILE
from gpuquota.model.meta import Json


def as_html(data: Json) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuquota.layout", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    config = as_yaml(data["configMap"]) if data["configMap"] else ""
    return environment.get_template("page.html").render(
        data=data, say=wording, config=config, file=CONFIG_FILE
    )
