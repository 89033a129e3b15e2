"""Damages the example programs at random. Each mutant is valid Python, and must compile or get a diagnostic."""

import ast
import builtins
import copy
import random
import warnings
from functools import cache
from pathlib import Path

import lanewise as lw
from fuzz.trials import Outcome, crashed, saved
from lanewise.cli.loading import imported
from lanewise.diagnostics.errors import InternalError
from lanewise.frontend.python.core.usage import assigned_in

ROOT = Path(__file__).parents[2]
_FOLDERS = ("examples", "tests/frontend", "tests/kernels")
_EXPRESSIONS = """0; 1; -1; 2**31; 2**63; -2**63; 2**64; 10**400; 0.0; -0.5; 1e308; 1e999; 1j; True; None; ...; 'é{}%s'
    b''; (); (1,); (X, X); [X]; {X: X}; f'{X:>{X}}'; f'{X!r}'; X[X]; X[X, X]; X[()]; X[:]; X[::-1]; X[X:X:X]; X[None]
    X[-1]; X.x; X.shape; X.dtype; X(); X(X); X(*X); X(v=X); -X; ~X; not X; X / X; X // 0; X % X; X ** X; X << X; X @ X
    X and X; X or X; X < X < X; X is X; X in X; X if X else X; lambda: X; (lambda v: v)(X); lambda a, b: X; len(X)
    abs(X); min(X); max(X, X); round(X); range(X); int(X); bool(X); print(X); lw; lw.f32; lw.f16(X); lw.u8(X)
    lw.u64(X); lw.bf16(X); lw.thread_idx; lw.lane_idx; lw.warp(); lw.block(); lw.active_lanes(); lw.warp().tile(X)
    lw.warp().ballot(X); lw.warp().diverge(X); lw.warp().diverged(X); lw.merge(X, X); lw.block().reduce(X, X)
    lw.warp().shuffle(X, X); lw.warp().sort(X); lw.block().inclusive_sum(X); lw.shared(lw.f32, X); lw.local(X, 4)
    lw.sqrt(X); lw.popc(X); lw.ldexp(X, X); lw.cast(X, X); lw.bitcast(X, lw.u32); lw.atomic_add(X, X, X); lw.cdiv(X, X)
    lw.Index[X]; lw.Index[n](X); lw.Const[X]; lw.Array[X, X]; lw.size('other'); lw.random.normal(X, X, X)
    lw.unsafe.warp_shfl(X, X, X); lw.with_diverged(X, X, X, X); lw.sync_threads_count(X)
    [X, X]; [[X, X], [X, X]]; X.T; X.copy(); X[[X, X]]; X[..., X]; [X for _ in X]; lw.sum(X, X); lw.inv(X)"""
_STATEMENTS = """break | continue | return | return X | V = X | V += X | V, V = X | V: X = X | V: lw.u8 = X | V[X] = X
    | V.x = X | del V | assert X, X | X | lw.sync_threads() | if X: S | if X: return | if X: break | if X: continue
    | while X: S | while True: S | for V in range(X): S | for V in X: S | for V in (X, X): S | with X as V: S
    | def V(): S | def V(V=X): return X | if lw.lane_idx < 5: S | for _ in range(3): S"""
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.LShift, ast.BitAnd, ast.BitXor)


def _is_definition(node):
    return isinstance(node, ast.FunctionDef) and node.decorator_list and not node.name.startswith("test_")


def _is_helper(node):
    return _is_definition(node) and ast.unparse(node.decorator_list[0]).startswith("lw.func")


def _is_inert(node):
    """Whether a statement only gives names to things."""
    if isinstance(node, ast.Assign):
        calls = {ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}
        return calls <= {"lw.size", "lw.sizes", "lw.kernel", "TypeVar"}
    if isinstance(node, ast.Import | ast.ImportFrom):
        module = getattr(node, "module", None) or node.names[0].name
        return module.partition(".")[0] in ("lanewise", "math", "numpy", "operator", "typing")
    return isinstance(node, ast.ClassDef) or _is_definition(node)


def _with_all_it_needs(entry, earlier):
    """None if it needs more than inert statements give."""
    program, wanted = [], set()
    for node in [entry, *reversed(earlier)]:
        if node is entry or wanted & set(assigned_in([node])):
            program.insert(0, node)
            own = set(assigned_in([node, *getattr(node, "body", ())]))
            own |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
            own |= {name for each in ast.walk(node) if _is_function(each) for name in assigned_in(each.body)}
            wanted = (wanted | {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}) - own
    return program if wanted <= vars(builtins).keys() else None


def _is_function(node):
    return isinstance(node, ast.FunctionDef)


@cache
def _originals():
    """For each definition in the examples and the tests, a program that ends in it."""
    found = []
    for path in sorted(path for folder in _FOLDERS for path in (ROOT / folder).rglob("*.py")):
        module = ast.parse(path.read_bytes())
        head = list(filter(_is_inert, module.body))
        tests = [node for node in module.body if _is_function(node) and not _is_definition(node)]
        for outer, scope in [([], head), *((head, list(filter(_is_inert, test.body))) for test in tests)]:
            entries = [at for at, node in enumerate(scope) if _is_definition(node) and not _is_helper(node)]
            found += filter(None, (_with_all_it_needs(scope[at], outer + scope[:at]) for at in entries))
    return found


def random_mutant(seed):
    """The source of a module whose last statement is the definition to check. It or a helper has been changed."""
    chance = random.Random(seed)
    while True:
        program = copy.deepcopy(chance.choice(_originals()))
        mutator = _Mutator(chance, chance.choice([program[-1], *filter(_is_definition, program)]))
        for _ in range(chance.choice((1, 1, 1, 2, 3))):
            chance.choice([mutator.expression] * 3 + [mutator.statement] * 2 + [mutator.detail])()
        try:
            source = ast.unparse(ast.fix_missing_locations(ast.Module(program, [])))
            with warnings.catch_warnings(action="ignore"):
                compile(source, "mutant", "exec")
        except (SyntaxError, ValueError):
            continue
        return source + "\n"


class _Mutator:
    def __init__(self, chance, function):
        self.pick, self.function = chance.choice, function
        self.with_signature = chance.random() < 0.15

    def nodes(self, kind):
        roots = [self.function] if self.with_signature else self.function.body
        return [node for root in roots for node in ast.walk(root) if isinstance(node, kind)]

    def values(self):
        loaded = [node for node in self.nodes(ast.expr) if not isinstance(getattr(node, "ctx", None), ast.Store)]
        pieces = {piece for text in self.nodes(ast.JoinedStr) for piece in text.values}
        pieces |= {field.format_spec for field in self.nodes(ast.FormattedValue)}
        return [node for node in loaded if node not in pieces] or [ast.Constant(0)]

    def filled(self, template, statement="pass"):
        """Each X becomes an expression of the function, each V one of its variables, and S the statement."""
        variables = [node.id for node in self.nodes(ast.Name) if isinstance(node.ctx, ast.Store)]
        variables += [parameter.arg for parameter in self.function.args.args] + ["fresh"]
        holes = {
            "X": lambda: f"({self.pick((ast.unparse(self.pick(self.values())), self.pick(variables)))})",
            "V": lambda: self.pick(variables),
            "S": lambda: "".join(f"\n    {line}" for line in statement.splitlines()),
        }
        text = "".join(holes[char]() if char in holes else char for char in template)
        try:
            return ast.parse(text).body[0]
        except SyntaxError:
            return ast.Expr(ast.Constant(0))

    def expression(self):
        templates = [text.strip() for text in _EXPRESSIONS.replace("\n", ";").split(";")]
        old, new = self.pick(self.values()), self.filled(self.pick((self.pick(templates), self.pick(templates), "X")))
        for owner in ast.walk(self.function):
            for field, value in ast.iter_fields(owner):
                if value is old:
                    setattr(owner, field, new.value)
                elif isinstance(value, list) and old in value:
                    value[value.index(old)] = new.value

    def statement(self):
        blocks = [node.body for node in ast.walk(self.function) if isinstance(node, ast.stmt) and hasattr(node, "body")]
        block = self.pick(blocks)
        at = self.pick(range(len(block)))
        template = self.pick(_STATEMENTS.split("|")).strip()
        new = self.filled(template, ast.unparse(ast.fix_missing_locations(block[at])))
        moved = copy.deepcopy(self.pick(self.pick(blocks)))
        written = [new] if "S" in template else [new, block[at]]
        block[at : at + 1] = self.pick((written, written, written, [ast.Pass()], [moved, block[at]]))

    def detail(self):
        match self.pick(self.nodes(ast.BinOp | ast.AugAssign | ast.Call | ast.Attribute | ast.Constant) or [None]):
            case ast.BinOp() | ast.AugAssign() as node:
                node.op = self.pick(_OPERATORS)()
            case ast.Call(args=args):
                args[:] = self.pick((args[1:], args[:-1], args[::-1], args + copy.deepcopy(args[:1])))
            case ast.Attribute() as node:
                node.attr = self.pick([name for name in dir(lw) if name[0] != "_"])
            case ast.Constant(int(number)) as node:
                node.value = self.pick((0, number + 1, number * 2, 1 << 40, number + 0.5))


def try_mutant(source):
    name = ast.parse(source).body[-1].name
    try:
        with warnings.catch_warnings(action="ignore"), saved(source) as path, imported(path) as module:
            return _compile(getattr(module, name))
    except Exception:
        return Outcome(False, "stopped while Python ran its signature")


def _compile(definition):
    try:
        if any(warning.code == "unchecked" for warning in lw.check(definition).warnings):
            return Outcome(False, "needs a call")
        for kind in ("llvm", "cuda") if hasattr(definition, "source") else ():
            definition.source(kind)
    except InternalError as error:
        return crashed(error)
    except lw.Error as error:
        return Outcome(False, f"refused: {error.code}", str(error))
    except Exception as error:
        return crashed(error)
    return Outcome(False, "compiled")
