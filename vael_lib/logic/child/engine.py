"""ProbLog's engine, cut down so that a program is data: it loads no code and reads no files."""

from collections import Counter
from functools import partial
from typing import Any, NoReturn

from problog.clausedb import ClauseDB
from problog.engine import DefaultEngine
from problog.eval_nodes import EvalNot, NegativeCycle
from problog.logic import Term, Var

from vael_lib.errors import VaelError

LIBRARIES = ("lists", "apply", "aggregate", "cut")
_BUNDLED = {f"library({name})" for name in (*LIBRARIES, "builtin", "'lists.py'")}

# Left out: what reaches outside the program, what reads probabilities while grounding,
# and once/1, which ProbLog treats as call/1.
_BUILTINS = r"""
    true fail false = \= == \== is > < =< >= =\= =:= @> @< @>= @=< =.. compare
    var nonvar atom atomic compound float integer rational number simple callable ground is_list
    primitive arg functor length sort between succ plus atom_number findall all all_or_none call
    clause numbervars varnumbers subsumes_term subsumes_chk module use_module _use_module unknown
    write writeln writenl debugprint nl error
"""


class Engine(DefaultEngine):
    _negations: frozenset[tuple[int, str]] = frozenset()  # those that outer engines wait for

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.calls: Counter[Any] = Counter()  # by their place in the program, for messages
        self.last_call: tuple[Any, Any] = None, None  # its node, and its variables' values

    def eval_call(self, node_id: int, node: Any, context: Any, parent: Any, **call: Any) -> Any:
        written = isinstance(node.functor, str) and not node.functor.startswith("body_")
        if written and node.location and node.location[0] == 0:
            self.calls[node.location] += 1
            self.last_call = node, context
        return super().eval_call(node_id, node, context, parent, **call)

    def add_builtin(self, predicate: str, arity: int, function: Any) -> None:
        if predicate not in _BUILTINS.split():
            name = "consult" if predicate in (".", "_consult") else f"{predicate}/{arity}"
            function = partial(_refuse, name)
        super().add_builtin(predicate, arity, function)

    def prepare(self, db: "Database") -> "Database":
        """Run the directives. ProbLog's own method would swap in a database without the guard."""
        db.engine = self
        self._process_directives(db)
        return db

    def eval_neg(self, **call: Any) -> list[Any]:
        """Inside a cycle, solve a negated goal in an engine of its own.

        ProbLog follows one cycle at a time, so it takes a second one, below a negation, for a cycle
        through that negation.
        """
        if self.cycle_root is None:
            return super().eval_neg(**call)
        node, context, database, target = (
            call[k] for k in ("node", "context", "database", "target")
        )
        key = call["node_id"], str(context)
        if key in self._negations:
            raise NegativeCycle(location=database.lineno(node.location))
        inner = Engine(unknown=self.unknown)
        inner._negations = self._negations | {key}
        # The tables of this engine hold unfinished goals, so each depth keeps its own.
        tables, depths = target._cache, vars(target).setdefault("_depth_tables", {})
        target._cache = depths.setdefault(len(inner._negations), type(tables)(database.dont_cache))
        try:
            proofs = inner.execute(node.child, database=database, target=target, context=context)
        finally:
            target._cache = tables
        negation = EvalNot(pointer=self.pointer, engine=self, **call)
        negation.nodes = {proof for _, proof in proofs if proof is not None}
        return negation.complete()[1]


class Scout(Engine):
    """Gives up where a goal without its arguments starts to invent ever longer lists."""

    def create_context(self, content: Any, *args: Any, **options: Any) -> Any:
        if self.context_min_var(content) < -200:
            raise VaelError("The goal has too many variables.")
        return super().create_context(content, *args, **options)


class Database(ClauseDB):
    def resolve_filename(self, filename: Term) -> str:
        """Every way of loading a file comes through here."""
        if isinstance(filename, Term) and str(filename) in _BUNDLED:
            path = super().resolve_filename(filename)
            self.data[path] = "bundled"
            return path
        if self.data.get(getattr(filename, "functor", None)) == "bundled":
            return filename.functor  # use_module resolves its own result again
        allowed = ", ".join(f"library({name})" for name in LIBRARIES)
        raise VaelError(f"A program cannot load {filename}. use_module allows only {allowed}.")

    def consult(self, filename: Term, **options: Any) -> Any:
        """Remember a library's predicates. ProbLog imports none from one that is loaded already."""
        loaded = self.data.setdefault("libraries", {})
        if filename.functor not in loaded:
            loaded[filename.functor] = super().consult(filename, **options)
        return loaded[filename.functor]

    def extend(self) -> "Database":
        """The scratch copy that findall/3 works in keeps the guard."""
        return Database(parent=self, builtins=self._ClauseDB__builtins)

    def _compile(self, struct: Any, variables: Any = None, scope: Any = None) -> int:
        """Name each bare `_` in findall/3 and its kin, which ProbLog takes for a wrapper."""
        if type(struct) is Term and self.get_local_scope(struct.signature):
            args = [
                Var(f"_ {len(variables)} {n}") if isinstance(arg, Var) and arg.name == "_" else arg
                for n, arg in enumerate(struct.args)
            ]
            struct = struct.with_args(*args)
        return super()._compile(struct, variables, scope)


def _refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise VaelError(f"The built-in {name} is not supported.")
