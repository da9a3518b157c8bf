"""Runs the shipped guards' CEL in this process, with stand-ins for what Kubernetes adds to the language."""

import re
from functools import cache

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

from gpuquota.model.quantity import parse_quantity

ROOTS = ("object", "oldObject", "params", "request", "allowed", "namespaceObject")
# A quantity stays the string that it was made from.
METHODS = (
    ("asInteger", "STRING", "INT", lambda text: int(parse_quantity(text))),
    ("asApproximateFloat", "STRING", "DOUBLE", lambda text: float(parse_quantity(text))),
    ("sum", "LIST", "DYN", sum),
    ("min", "LIST", "DYN", min),
    ("max", "LIST", "DYN", max),
    ("position", "LIST STRING", "INT", lambda items, item: items.index(item)),
)


def _function(name, parameters, result, function, method=True):
    types = [getattr(cel.Type, each) for each in parameters.split()]
    return cel.FunctionDecl(name, [cel.Overload(name, getattr(cel.Type, result), types, method, function)])


class Guard:
    def __init__(self, policy):
        spec = policy["spec"]
        self._environment = cel.NewEnv(
            variables=dict.fromkeys(ROOTS, cel.Type.DYN),
            functions=[
                *(_function(*each) for each in METHODS),
                _function("variable", "STRING", "DYN", lambda name: self._variable(name), method=False),
            ],
            extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        )
        (validation,) = spec["validations"]
        self._conditions = [self._compile(each["expression"]) for each in spec["matchConditions"]]
        self._variables = {each["name"]: self._compile(each["expression"]) for each in spec["variables"]}
        self._passes, self._message = map(
            self._compile, (validation["expression"], validation["messageExpression"])
        )

    def _compile(self, expression):
        expression = re.sub(r"\bvariables\.\?(\w+)\.value\(\)", r"variable('\1')", expression).replace(
            "quantity(", "string("
        )
        expression = expression.replace(".indexOf(", ".position(")  # this runtime has it only for strings
        expression = re.sub(
            r"authorizer\s*\..*?\.check\('(\w+)'\)\.allowed\(\)", r"('\1' in allowed)", expression
        )
        expression = re.sub(r"authorizer\s*\..*?\.reason\(\)", "''", expression)  # no RoleBinding allows it
        return self._environment.compile(expression, disable_check=True)

    def refusal(self, new, *, old=None, params=None, user="tenant", allowed=(), manager="", namespace=None):
        """Its message, or '' if it admits. `allowed` are the verbs that the authorizer grants."""
        new = new | {"metadata": {"creationTimestamp": "2027-01-01T00:00:00Z"} | new["metadata"]}
        request = {
            "kind": {"kind": new["kind"]},
            "namespace": namespace["metadata"]["name"] if namespace else "a",
            "userInfo": {"username": user},
            "dryRun": False,
            "options": {"fieldManager": manager},
        }
        data = dict(zip(ROOTS, (new, old, params, request, list(allowed), namespace), strict=True))

        def run(program):
            result = program.eval(data=data)
            assert result.type().name() != "ERROR", result.value()
            return result.plain_value()

        # As in Kubernetes, a variable is worked out when it is first needed.
        self._variable = cache(lambda name: run(self._variables[name]))
        if not all(map(run, self._conditions)) or run(self._passes):
            return ""
        return run(self._message)
