"""The options that configure a model's terms, text features and language model server, and their parsers."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from popl.cli._options import Seed, TrustRemoteCode, split_assignment
from popl.support import InputError

EncoderName = Annotated[
    str | None,
    Option("--encoder", help="The text encoder: a sentence-transformers model, reward model or causal language model."),
]
RayAddress = Annotated[str | None, Option("--ray", metavar="ADDRESS", help="Encode the texts on this Ray cluster.")]
Concurrency = Annotated[int, Option(min=1, max=1024, help="The maximum number of concurrent requests to a server.")]
Timeout = Annotated[float, Option(min=0.01, help="The timeout of a server request, in seconds.")]
RequestFields = Annotated[
    list[str] | None,
    Option("--request-field", metavar="NAME=JSON", help="A field to add to the body of each request. Repeatable."),
]


@dataclass
class ModelOptions:
    """The option group that `fit` and `evaluate` share."""

    encoder_name: EncoderName = None
    lexical: Annotated[
        bool | None,
        Option(
            help="Add style features, n-grams and a penalty for degenerate text. Default: on with a sentence encoder."
        ),
    ] = None
    rubric: Annotated[
        list[str] | None,
        Option(metavar="NAME=QUESTION", help="A feature from a judge's yes/no answer on each text. Repeatable."),
    ] = None
    judge: Annotated[
        str | None, Option(help="The rubric's judge: a Hugging Face model, a directory, or a model on --server.")
    ] = None
    server: Annotated[str | None, Option(metavar="URL", help="The judge's OpenAI-compatible server.")] = None
    key_variable: Annotated[
        str | None, Option(metavar="NAME", help="The environment variable that contains the API key of --server.")
    ] = None
    concurrency: Concurrency = 8
    timeout: Timeout = 120
    request_fields: RequestFields = None
    interactions: Annotated[
        list[str] | None,
        Option(
            "--interaction",
            metavar="A:B|none",
            help="Add an interaction of two attributes to the detected ones. Repeatable. none disables the detection.",
        ),
    ] = None
    constraints: Annotated[
        list[str] | None,
        Option(
            "--constraint",
            metavar="NAME=increasing|decreasing|none",
            help="Make each person's reward monotone in a numeric attribute. A price defaults to decreasing. "
            "Repeatable.",
        ),
    ] = None
    covariates: Annotated[
        list[str] | None,
        Option(
            "--covariate", metavar="NAME", help="A profile column that shifts people's mean coefficients. Repeatable."
        ),
    ] = None
    seed: Seed = 0
    trust_remote_code: TrustRemoteCode = False

    def parse_arguments(self, **encoder_options: str | None) -> dict[str, Any]:
        """Return keyword arguments for `popl.fit` and `popl.evaluate`. `encoder_options` are for `TextEncoder`."""
        from popl.features.text import TextEncoder

        arguments: dict[str, Any] = {"lexical": self.lexical, "covariates": self.covariates or None, "seed": self.seed}
        arguments |= {"interactions": parse_interactions(self.interactions), "rubric": self._create_rubric()}
        if self.encoder_name or any(value is not None for value in encoder_options.values()):
            options: dict[str, Any] = {"trust_remote_code": self.trust_remote_code, **encoder_options}
            arguments["encoder"] = TextEncoder(self.encoder_name, **options)
        return arguments | {"constraints": parse_constraints(self.constraints)}

    def _create_rubric(self) -> Any:
        fields = parse_request_fields(self.request_fields)
        if self.key_variable and not self.server:
            raise InputError(f"--key-variable {self.key_variable} requires --server.")
        if not self.rubric:
            if self.judge or self.server:
                raise InputError("--judge and --server require --rubric NAME=QUESTION.")
            return None
        from popl.features.text import Rubric
        from popl.language_models import server_model

        questions: dict[str, str] = {}
        for argument in self.rubric:
            name, question = split_assignment("--rubric", argument, "'formal=Is it formal?'", "NAME=QUESTION")
            if questions.setdefault(name, question) != question:
                raise InputError(f"--rubric gives {name} two questions: {questions[name]!r} and {question!r}.")
        options: dict[str, Any] = {"concurrency": self.concurrency, "timeout": self.timeout, "fields": fields}
        model = self.server and server_model(self.judge, self.server, key_variable=self.key_variable, **options)
        return Rubric(questions, model or self.judge, trust_remote_code=self.trust_remote_code)


def parse_interactions(arguments: list[str] | None) -> Any:
    """Return `fit`'s `interactions`: None, "none" or a list of pairs."""
    if not arguments:
        return None
    if [argument.strip().lower() for argument in arguments] == ["none"]:
        return "none"
    pairs = [tuple(map(str.strip, argument.split(":"))) for argument in arguments]
    for argument, pair in zip(arguments, pairs, strict=True):
        if len(pair) != 2 or not all(pair):
            raise InputError(f"--interaction {argument} is not of the form A:B, as in --interaction brand:price.")
    return pairs


def parse_constraints(arguments: list[str] | None) -> dict[str, str] | None:
    directions: dict[str, str] = {}
    for argument in arguments or ():
        name, _, direction = map(str.strip, argument.rpartition("="))  # an attribute's name may contain "="
        if not (name and direction):
            raise InputError(
                f"--constraint {argument} is not of the form NAME=increasing|decreasing|none, as in --constraint "
                "price=decreasing."
            )
        if directions.setdefault(name, direction) != direction:
            raise InputError(f"--constraint gives {name} two directions: {directions[name]} and {direction}.")
    return directions or None


def parse_request_fields(arguments: list[str] | None) -> dict[str, Any]:
    """Parse NAME=JSON arguments. A value that is not JSON is a string, as in reasoning_effort=low."""
    fields: dict[str, Any] = {}
    for argument in arguments or ():
        name, value = split_assignment("--request-field", argument, "top_k=40", "NAME=JSON")
        try:
            fields[name] = json.loads(value)
        except ValueError:
            if value.startswith(("{", "[")):
                raise InputError(f"The value of --request-field {name} is not valid JSON. Check its quotes.") from None
            fields[name] = value
    return fields
