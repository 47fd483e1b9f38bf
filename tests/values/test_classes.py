import dataclasses
import enum
import functools
from datetime import date

import pydantic
import pytest

import gridctx
from gridctx.values import classes
from gridctx.values.codec import pack, same, unpack
from gridctx.values.copy import Copier


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Start with no classes, and return a way to become another process that has none."""
    monkeypatch.setattr(classes, "by_name", {})
    monkeypatch.setattr(classes, "by_class", {})
    return lambda: (classes.by_name.clear(), classes.by_class.clear())


def store(value, copier=None):
    return unpack(pack((copier or Copier()).freeze(value, ("slots",))))


def load(stored):
    return Copier().thaw(stored)


def test_dataclasses_come_back_without_their_init_running_again():
    @gridctx.register
    @dataclasses.dataclass
    class Order:
        cents: int
        lines: list

        def __post_init__(self):
            self.cents *= 100
            self.note = "kept"

        @functools.cached_property
        def costly(self):
            return object()

    order = Order(5, [date(2026, 1, 1)])
    assert order.costly
    back = load(store(order))
    assert (type(back), back, back.note) == (Order, order, "kept")


def test_enums_and_frozen_dataclasses_work_as_keys():
    Access = gridctx.register(enum.Flag("Access", "READ WRITE"))
    Point = gridctx.register(dataclasses.make_dataclass("Point", ["x"], frozen=True, slots=True))
    value = {Access.READ | Access.WRITE: {Point(1), Point(2)}, Point((1, 2)): Access.READ}
    assert load(store(value)) == value


def test_pydantic_models_keep_what_was_set_extra_and_private():
    @gridctx.register
    class Profile(pydantic.BaseModel, extra="allow"):
        name: str = pydantic.Field(alias="fullName")
        tier: str = "basic"
        _visits: int = 0

    Tags = gridctx.register(pydantic.RootModel[list[str]], name="Tags")
    profile = Profile(fullName="Ada", tags=Tags(["a"]))
    profile._visits = 3
    back = load(store(profile))
    assert back == profile
    assert (back._visits, back.tags.root) == (3, ["a"])
    assert back.model_dump(exclude_unset=True) == {"name": "Ada", "tags": ["a"]}


def test_an_unknown_class_is_passed_on_untouched(forget):
    Order = gridctx.register(dataclasses.make_dataclass("Order", ["id"]), name="shop.order")
    stored = store({"order": Order("A17")})
    forget()
    live = load(stored)
    assert "shop.order" in repr(live["order"])
    assert same(store(live), stored)
    moved = store({"moved": [live["order"]]})
    gridctx.register(Order, name="shop.order")
    assert load(moved) == {"moved": [Order("A17")]}


def make_dataclass(**fields):
    return dataclasses.make_dataclass("Order", [(name, int, default) for name, default in fields.items()])


def make_model(**fields):
    return pydantic.create_model("Order", **{name: (int, default) for name, default in fields.items()})


@pytest.mark.parametrize("make", [make_dataclass, make_model])
def test_unknown_fields_survive_an_edit_and_new_defaults_are_no_change(make, forget):
    newer = gridctx.register(make(count=0, discount=0))
    stored = store(newer(count=1, discount=15))
    forget()
    gridctx.register(make(count=0, legacy=9))
    copier = Copier()
    live = copier.thaw(stored)
    assert (live.count, live.legacy) == (1, 9)
    assert same(store(live, copier), stored)
    live.count = 2
    edited = store(live, copier)
    forget()
    gridctx.register(newer)
    assert load(edited) == newer(count=2, discount=15)


def test_what_the_class_cannot_hold_is_passed_on_untouched(forget):
    Step = gridctx.register(enum.Enum("Step", {"OLD": 1, "NEW": 2}))
    Order = gridctx.register(dataclasses.make_dataclass("Order", ["id"]))
    stored = store([Step.NEW, Order(1)])
    forget()
    gridctx.register(enum.Enum("Step", {"OLD": 1}))
    gridctx.register(dataclasses.make_dataclass("Order", ["id", "required"]))
    assert same(store(load(stored)), stored)


def test_an_unregistered_model_is_its_dict_in_messages_only():
    class Reply(pydantic.BaseModel):
        role: str = "assistant"
        content: bytes

    class Cited(pydantic.BaseModel):
        source: pydantic.AnyUrl

    messages = Copier().freeze([Reply(content=b"\xff"), Cited(source="https://host.example/a")], ("messages",))
    assert messages == [{"role": "assistant", "content": b"\xff"}, {"source": "https://host.example/a"}]
    with pytest.raises(gridctx.InvalidError, match=r"slots\['reply'\].*gridctx.register"):
        store({"reply": Reply(content=b"")})


def test_an_sdk_reply_is_stored_as_its_api_takes_it_back():
    class Call(pydantic.BaseModel):
        async_: bool | None = pydantic.Field(None, alias="async")
        status: str | None = None

    class Reply(pydantic.BaseModel):
        role: str = "assistant"
        content: str | None = None
        refusal: str | None = None
        calls: list[Call]

    reply = Reply.model_validate({"content": None, "calls": [{"async": True}]})
    assert Copier().freeze(reply, ("messages", 0)) == {"role": "assistant", "content": None, "calls": [{"async": True}]}


def test_register_refuses_what_would_be_ambiguous():
    first = gridctx.register(dataclasses.make_dataclass("First", []), name="taken")
    gridctx.register(first, name="taken")
    with pytest.raises(gridctx.InvalidError, match="already registered for First"):
        gridctx.register(dataclasses.make_dataclass("Second", []), name="taken")
    with pytest.raises(gridctx.InvalidError, match="already registered as 'taken'"):
        gridctx.register(first, name="other")
    with pytest.raises(gridctx.InvalidError, match="not a dataclass, enum or pydantic model"):
        gridctx.register(complex)


@pytest.mark.filterwarnings("error")
def test_a_reply_that_its_client_has_edited_is_stored_without_a_warning_that_quotes_it():
    class Answer(pydantic.BaseModel):
        calls: list[int]

    with gridctx.connect_sync(archive="memory://") as store:
        store.append("chat", Answer.model_construct(calls=[{"text": "private"}]))
        assert store.tail("chat", 1) == [{"calls": [{"text": "private"}]}]


@pytest.mark.parametrize("base", [Exception, list])
def test_a_dataclass_that_could_not_be_rebuilt_is_refused(base):
    with pytest.raises(gridctx.InvalidError, match="extends a built-in type"):
        gridctx.register(dataclasses.make_dataclass("Failure", ["code"], bases=(base,)))


def test_what_a_models_post_init_edits_is_not_edited_again():
    @gridctx.register
    class Note(pydantic.BaseModel):
        tags: list
        seen: int = 0

        def model_post_init(self, _):
            self.tags.append("auto")
            self.seen += 1

    stored = store(Note(tags=[]))
    assert (load(stored).tags, load(stored).seen) == (["auto"], 1)
    assert same(store(load(stored)), stored)


def test_a_model_whose_post_init_fails_is_passed_on(caplog):
    valid = ["secret"]

    @gridctx.register
    class Login(pydantic.BaseModel):
        token: str

        def model_post_init(self, _):
            valid.remove(self.token)

    stored = store({"login": Login(token="secret"), "other": 1})
    live = load(stored)
    assert (live["other"], isinstance(live["login"], Login)) == (1, False)
    assert same(store(live), stored)
    assert "Login raised ValueError" in caplog.text
    assert "secret" not in caplog.text
