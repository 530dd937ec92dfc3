"""A graph's state: checking what nodes write, and merging it with the reducers.

State is kept as JSON values under the fields' JSON names. User code gets a typed copy.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from perdure.errors import CodeMismatch, GraphError, InvalidInput
from perdure.graph.typed import adapter_for, annotated_parameters, revive
from perdure.values import JsonObject, checked, explain, plain

# A subgraph's record of what it wrote, as [field, value] pairs, which is what its parent gets.
CHANGES = "$changes"
# In a step's writes: a person refused it, which ends the run.
REFUSED = "$refused"

_CONCATENATING = (operator.add, operator.iadd, operator.concat, operator.iconcat)


class Write(NamedTuple):
    step: int
    node: str
    update: JsonObject


@dataclass(frozen=True)
class Change:
    values: JsonObject
    operations: dict[str, list[Any]]  # see perdure.store.checkpoints

    @classmethod
    def between(cls, before: JsonObject, after: JsonObject) -> "Change":
        operations: dict[str, list[Any]] = {name: ["drop"] for name in before if name not in after}
        for name, value in after.items():
            if name not in before:
                operations[name] = ["set", value]
            elif not _same(before[name], value):
                operations[name] = _difference(before[name], value)
        return cls(after, operations)


def _same(old: Any, new: Any) -> bool:
    # As text too, since 1 == True and 0 == 0.0 would hide a real change.
    return old is new or (old == new and (type(old) is str or repr(old) == repr(new)))


def extends(old: Any, new: Any) -> bool:
    both = isinstance(old, list) and isinstance(new, list)
    return both and 0 < len(old) <= len(new) and all(map(_same, old, new))


def _difference(old: Any, new: Any) -> list[Any]:
    if extends(old, new):
        return ["append", new[len(old) :]]
    if type(old) is type(new) is str and old and new.startswith(old):
        return ["concat", new[len(old) :]]
    if isinstance(old, dict) and isinstance(new, dict) and extends(list(old), list(new)):
        return ["update", {k: v for k, v in new.items() if k not in old or not _same(old[k], v)}]
    return ["set", new]


def public_state(values: JsonObject) -> JsonObject:
    return {name: value for name, value in values.items() if not name.startswith("$")}


def json_names(model: type[BaseModel]) -> list[str]:
    return [info.serialization_alias or name for name, info in model.model_fields.items()]


def _declared(info: FieldInfo) -> tuple[Any, list[Any]]:
    """A field's type and metadata. Pydantic does not look inside `type Log = Annotated[...]`."""
    aliased: Any = getattr(info.annotation, "__value__", None)
    if get_origin(aliased) is not Annotated:
        return info.annotation, info.metadata
    arguments = get_args(info.annotation)
    bare, *metadata = get_args(aliased[arguments] if arguments else aliased)
    return bare, metadata + info.metadata


class StateField:
    def __init__(self, attribute: str, info: FieldInfo) -> None:
        self.attribute = attribute
        self.name = info.serialization_alias or attribute
        self.info = info
        bare, metadata = _declared(info)
        reducers = [each for each in metadata if callable(each) and not isinstance(each, type)]
        rules = [each for each in metadata if each not in reducers]
        self.reducer: Callable[[Any, Any], Any] | None = reducers[-1] if reducers else None
        is_list = (get_origin(bare) or bare) is list
        self.appends = self.reducer in _CONCATENATING and is_list and not rules
        ruled: Any = Annotated[bare, *rules] if rules else bare
        self.adapter: TypeAdapter[Any] = TypeAdapter(ruled)
        self._operand = self._operand_adapter() or TypeAdapter(bare)

    def _operand_adapter(self) -> TypeAdapter[Any] | None:
        if self.reducer is None or not hasattr(self.reducer, "__code__"):
            return None
        parameters = annotated_parameters(self.reducer)
        if len(parameters) < 2:
            raise GraphError(f"The reducer of {self.name!r} must take (current, update).")
        annotation = parameters[1].annotation
        return None if annotation is parameters[1].empty else TypeAdapter(annotation)

    def check(self, value: Any) -> Any:
        # A reducer may take another type than its field has. Its result is checked instead.
        if self.reducer and self.reducer not in _CONCATENATING:
            return value
        adapter = self._operand if self.reducer else self.adapter
        return self.dump(adapter.validate_python(value, by_alias=True, by_name=True))

    def dump(self, value: Any) -> Any:
        """Through the field's own serializer, which its validator will undo."""
        return self.adapter.dump_python(value, by_alias=True, round_trip=True, warnings=False)

    def stored(self, state: BaseModel) -> Any:
        return plain(self.dump(getattr(state, self.attribute)), self.name)

    def default(self) -> Any:
        return plain(self.info.get_default(call_default_factory=True, validated_data={}))

    def reduce(self, current: Any, writes: list[Write]) -> Any:
        assert self.reducer
        value = revive(self.adapter, current)
        for write in writes:
            try:
                operand = revive(self._operand, write.update[self.name])
            except ValidationError:
                operand = plain(write.update[self.name])
            try:
                value = self.reducer(value, operand)
            except Exception as error:
                raise GraphError(
                    f"The reducer of field {self.name!r} failed on what {write.node!r} wrote: "
                    f"{type(error).__name__}: {error}"
                ) from error
        try:
            return checked(self.dump(self.adapter.validate_python(value)), f"field {self.name!r}")
        except ValidationError as error:
            raise GraphError(
                f"After {writes[-1].node!r}, a reducer left a wrong value. "
                + explain(error, self.name)
            ) from None


class StateSchema:
    def __init__(self, model: type[BaseModel]) -> None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise GraphError(f"A graph's state must be a pydantic model class, not {model!r}.")
        self.model = model
        try:
            model.model_rebuild()
            self.json_schema = model.model_json_schema()
            fields = [StateField(name, info) for name, info in model.model_fields.items()]
        except (PydanticUserError, NameError) as error:
            raise GraphError(
                f"State {model.__name__} cannot be stored as JSON: {str(error).splitlines()[0]}"
            ) from None
        self.fields = {field.name: field for field in fields}
        self._lookup = {field.attribute: field for field in fields} | self.fields
        decorators = model.__pydantic_decorators__
        self.has_validators = bool(decorators.field_validators or decorators.model_validators)

    def field(self, name: str) -> StateField | None:
        """By its JSON name or its attribute name."""
        return self._lookup.get(name)

    def _revive(self, values: JsonObject) -> Any:
        known = {f.attribute: values[name] for name, f in self.fields.items() if name in values}
        return revive(adapter_for(self.model), known)

    def typed(self, values: JsonObject) -> Any:
        try:
            return self._revive(values)
        except ValidationError as error:
            raise CodeMismatch(
                f"The stored state does not fit {self.model.__name__}. {explain(error)}. "
                "Give a new field a default, or restore the old name or type."
            ) from None

    def complete(self, values: JsonObject, what: str) -> JsonObject:
        """The whole state, with its defaults filled in."""
        try:
            state = self._revive(values)
        except ValidationError as error:
            raise InvalidInput(f"{what} is not valid. {explain(error)}") from None
        return {name: field.stored(state) for name, field in self.fields.items()}

    def check_update(self, update: Any, author: str) -> JsonObject:
        if update is None:
            return {}
        if not isinstance(update, Mapping):
            raise GraphError(
                f"{author} returned {type(update).__name__}. "
                "Return a dict of the fields that change, or None."
            )
        result = {}
        for name, value in update.items():
            field = self.field(name)
            if field is None:
                raise GraphError(
                    f"{author} wrote the unknown field {name!r}. "
                    f"{self.model.__name__} has: {', '.join(self.fields)}."
                )
            try:
                result[field.name] = checked(field.check(value), f"field {field.name!r}")
            except ValidationError as error:
                raise GraphError(
                    f"{author} wrote a wrong value. {explain(error, field.name)}"
                ) from None
        return result

    def runs_user_code(self, writes: Sequence[Write]) -> bool:
        fields = (self.fields.get(name) for write in writes for name in write.update)
        return self.has_validators or any(f and f.reducer and not f.appends for f in fields)

    def merge(self, before: JsonObject, writes: Sequence[Write], returned: list[str]) -> Change:
        """Applies one round's writes in order. A subgraph notes those to its `returned` fields."""
        by_field: dict[str, list[Write]] = {}
        for write in writes:
            for name in write.update:
                if name in self.fields:  # a deploy may have removed it since
                    by_field.setdefault(name, []).append(write)
        values, operations = dict(before), {}
        for name, writers in by_field.items():
            values[name], operations[name] = self._merge_field(self.fields[name], before, writers)
        if CHANGES in before and (changes := self._changes(by_field, returned)):
            values[CHANGES], operations[CHANGES] = before[CHANGES] + changes, ["append", changes]
        if self.has_validators and writes:
            try:
                state = self._revive(values)
            except ValidationError as error:
                raise GraphError(
                    f"The state is not valid after {writes[-1].node!r}. {explain(error)}"
                ) from None
            for name in by_field:  # what a validator tidies is what clients should see too
                if not _same(values[name], tidied := self.fields[name].stored(state)):
                    values[name], operations[name] = tidied, _difference(before.get(name), tidied)
        return Change(values, operations)

    def _merge_field(
        self, field: StateField, before: JsonObject, writers: list[Write]
    ) -> tuple[Any, list[Any]]:
        name = field.name
        if field.reducer is None:
            if writers[0].step != writers[-1].step:
                raise GraphError(
                    f"{writers[0].node!r} and {writers[-1].node!r} both wrote {name!r} in one "
                    "round. Give the field a reducer, such as Annotated[list, operator.add]."
                )
            return writers[-1].update[name], ["set"]
        current = before[name] if name in before else field.default()
        if field.appends:
            value = current + [item for write in writers for item in write.update[name]]
            return value, ["append"] if name in before else ["set", value]
        value = field.reduce(current, writers)
        return value, _difference(before.get(name), value)

    def _changes(self, by_field: dict[str, list[Write]], returned: list[str]) -> list[list[Any]]:
        # A field with no reducer is read from the final state, so its name is enough.
        return [
            [name, write.update[name] if self.fields[name].reducer else None]
            for name, writers in by_field.items()
            if name in returned
            for write in writers
        ]
