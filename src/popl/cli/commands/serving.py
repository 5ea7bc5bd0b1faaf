"""The commands `serve` and `export`, which provide a text model's reward to other programs."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from popl.cli import _options as options
from popl.cli._inputs import ModelInput
from popl.support import require_extra

_log = logging.getLogger(__name__)


def serve_model(
    model_path: Annotated[Path, Argument(metavar="MODEL", help="A model fitted on texts, or a people file.")],
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 selects an unused one.")] = 8000,
    host: Annotated[
        str, Option(help="The address to listen on. A non-loopback address requires an API key in POPL_API_KEY.")
    ] = "127.0.0.1",
    by: Annotated[str, Option(help="The reward for requests that specify none: mean or fair.")] = "mean",
    quantile: options.Quantile = 0.1,
    camp_count: options.CampCount = None,
    allowed_hosts: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A Host header to accept when there is no API key. Repeatable."),
    ] = None,
    batch_size: Annotated[int, Option(min=1, help="Merge requests until a batch has this number of texts.")] = 256,
    max_texts: Annotated[int, Option(min=1, help="The maximum number of texts in a request.")] = 4096,
    max_body_bytes: Annotated[int, Option(min=1024, help="The maximum size of a request body.")] = 16 * 2**20,
    max_rate: Annotated[
        int, Option(min=1, help="The maximum number of requests per second. The burst limit is 10 times this value.")
    ] = 5000,
    precision: Annotated[
        str, Option(help="float32, bfloat16 or auto. With bfloat16, a score depends slightly on its batch.")
    ] = "float32",
    device: Annotated[str | None, Option(help="The torch device. Default: a GPU if one is available.")] = None,
    encoder_directory: Annotated[
        Path | None, Option("--encoder", metavar="DIR", help="The encoder's directory, if it has moved since the fit.")
    ] = None,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    """Serve a text model's rewards over HTTP.

    The routes are POST /v1/rerank, POST /get_reward and GET /health.
    """
    require_extra("web", "popl serve")
    from popl.http import create_listener
    from popl.integrations import RewardSelector
    from popl.server import ServerLimits, read_api_key, serve_rewards

    def announce_url(url: str) -> None:
        print(f"Serving on {url}", flush=True)
        _log.info(f"Rewards: {', '.join(selector.rewards)}. The default is {by}. Ctrl-C stops the server.")

    read_api_key(host)  # raises before the port is bound
    limits = ServerLimits(max_texts=max_texts, max_body_bytes=max_body_bytes, max_rate=max_rate)
    with create_listener(host, port) as listener, suppress(KeyboardInterrupt):
        model = ModelInput(model_path, trust_remote_code).load_reward_model(
            allow_people=True, precision=precision, device=device, encoder=encoder_directory, cache=False
        )
        selector = RewardSelector(model, by, quantile, camp_count)
        serve_rewards(
            selector, listener, limits, batch_size=batch_size, allowed_hosts=allowed_hosts or [], announce=announce_url
        )


def export_model(
    model: ModelInput,
    output_directory: options.OutputDirectory,
    by: Annotated[str, Option(help="The score to export. Only mean is supported, since fair is not linear.")] = "mean",
) -> None:
    """Export a text model as a Hugging Face reward model.

    AutoModelForSequenceClassification loads the output directory.
    """
    from popl.integrations import export

    export(model.load_reward_model(), output_directory, by)
    _log.info(f"Wrote {output_directory}.")
