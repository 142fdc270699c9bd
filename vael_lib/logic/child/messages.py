"""Errors."""

from problog.engine import UnknownClause
from problog.errors import ParseError, ProbLogError

from vael_lib.errors import VaelError

_HINTS = {
    "'->'/2": "If-then-else (->) is not supported. Write a rule for each case, with \\+",
    "!/0": "The cut (!) is not supported. Write a rule for each case, with \\+",
}


def explain(error: Exception) -> str:
    """One message for whatever ProbLog raised."""
    if isinstance(error, VaelError):
        return str(error)
    if isinstance(error, RecursionError):
        return "The program nests too deeply. Does a recursion lack a base case?"
    if isinstance(error, ArithmeticError):
        return f"Arithmetic failed with {type(error).__name__}: {error.args[-1]}."
    if not isinstance(error, ProbLogError):
        return f"ProbLog cannot run this program ({type(error).__name__}: {error})."
    location = getattr(error, "location", None)
    known = isinstance(location, tuple) and len(location) == 3 and location[0] is None
    where = f" at line {location[1]}" if location and known else ""
    message = getattr(error, "base_message", str(error)).rstrip(".")
    if isinstance(error, ParseError):
        return f"Syntax error{where}: {message}."
    if isinstance(error, UnknownClause):
        signature = message.partition("'")[2][:-1]
        message = _HINTS.get(signature, f"The program does not define {signature}")
    return f"Error{where}: {message}." if where else f"{message}."
