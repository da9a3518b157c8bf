"""The report as one HTML page that loads nothing and runs nothing."""

from gpuquota.layout import wording
from gpuquota.layout.mig_config import as_yaml
from gpuquota.layout.steps import CONFIG_FILE
from gpuquota.model.html import render_page
from gpuquota.model.meta import Json


def as_html(data: Json) -> str:
    config = as_yaml(data["configMap"]) if data["configMap"] else ""
    return render_page("gpuquota.layout", data=data, say=wording, config=config, file=CONFIG_FILE)
