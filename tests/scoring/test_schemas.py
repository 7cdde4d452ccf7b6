"""A schema means the same wherever it stands, and whatever leads to it."""

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.scoring.schemas import UnusableSchema, violation

NAMES = ("name", "default", "enum", "const", "examples", "properties", "type", "nullable", "pattern", "anyOf")
OPTIONAL = {"type": "STRING", "nullable": True}


def with_component(name, schema):
    return {"properties": {"a": {"$ref": f"#/components/{name}"}}, "components": {name: schema}}


@pytest.mark.parametrize("name", NAMES)
def test_a_component_may_have_any_name(name):
    schema = with_component(name, OPTIONAL)
    assert violation(schema, {"a": None}) is violation(schema, {"a": "x"}) is None
    assert violation(schema, {"a": 1}) == 'a: the value is not of type "string"'
    with pytest.raises(UnusableSchema):
        violation(with_component(name, {"pattern": "(?=x)"}), {"a": "x"})


def test_what_nothing_leads_to_is_not_a_schema():
    assert violation({"x-editor": {"pattern": "(?=x)"}, "required": ["a"]}, {"a": 1}) is None


@pytest.mark.parametrize(
    ("path", "holder"),
    [
        ("properties/zip", {"nullable": True, "properties": {"zip": OPTIONAL}}),
        ("anyOf/0", {"anyOf": [OPTIONAL, {"type": "null"}]}),
        ("oneOf/2", {"oneOf": [{"type": "integer"}, {"type": "array"}, OPTIONAL]}),
        ("properties/a~1b~0%20%25é", {"nullable": True, "properties": {"a/b~ %é": OPTIONAL}}),
    ],
)
@pytest.mark.parametrize("reference", [{}, {"nullable": True}])
def test_a_reference_may_lead_into_another_property(path, holder, reference):
    schema = {"properties": {"home": holder, "a": {"$ref": f"#/properties/home/{path}", **reference}}}
    assert violation(schema, {"a": None}) is None
    assert violation(schema, {"a": 1}) == 'a: the value is not of type "string"'
    assert violation(schema | {"required": ["b"]}, {}) == '"b" is a required property'


@pytest.mark.parametrize("root_id", [{}, {"$id": "https://example.com/tool"}, {"$id": "urn:example:tool"}])
def test_a_path_starts_at_the_nearest_id(root_id):
    uri = "https://example.com/part"
    part = {"$id": uri, "$ref": "#/parts/default", "parts": {"default": OPTIONAL}}
    properties = {"a": {"$ref": uri}, "b": {"$ref": f"{uri}#/parts/default"}, "c": {"$ref": "#/parts/default"}}
    schema = {**root_id, "properties": properties, "$defs": {"part": part}, "parts": {"default": {"type": "INTEGER"}}}
    assert violation(schema, {"a": "x", "b": None, "c": 1}) is None
    assert [violation(schema, {name: []})[:2] for name in properties] == ["a:", "b:", "c:"]


DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{number}/schema#"} for number in (4, 7))


@pytest.mark.parametrize(
    ("root", "a"),
    [
        ({}, {"$ref": "#/components/indirect"}),
        (DRAFT_7, {"$id": "a", "$ref": "#/components/b"}),
        (DRAFT_4 | {"id": "http://example.com/t"}, {"$ref": "http://example.com/t#/components/b"}),
        ({"$id": "tool://x/t"}, {"$ref": "t#/components/b"}),
        ({"$id": "https://Example.com/t"}, {"$ref": "https://example.com/t#/components/b"}),
    ],
)
def test_a_target_is_found_whatever_a_draft_makes_of_an_id(root, a):
    def leading_to(b):
        components = {"indirect": {"$id": "indirect", "$ref": "#/components/b"}, "b": b}
        return root | {"properties": {"a": a}, "components": components}

    assert violation(leading_to(OPTIONAL), {"a": None}) is None
    assert violation(leading_to(OPTIONAL), {"a": 1})
    with pytest.raises(UnusableSchema):
        violation(leading_to({"pattern": "(?=x)"}), {"a": "x"})


def test_a_reference_that_cannot_be_mended_for_sure_makes_no_finding():
    part = {"$id": "part", "properties": {"a": {"$ref": "#/parts/b"}}, "parts": {"b": {"type": "string"}}}
    with pytest.raises(UnusableSchema):
        violation({"nullable": True, "allOf": [part], "parts": {"b": {"type": "integer"}}}, {"a": "x"})


def test_a_reference_to_true_is_mended_too():
    schema = {"nullable": True, "properties": {"a": True, "b": {"$ref": "#/properties/a"}}, "required": ["b"]}
    assert [violation(schema, args) for args in ({"b": 1}, {})] == [None, '"b" is a required property']


def test_nullable_holds_beside_a_form_of_draft_4():
    schema = {"properties": {"a": {"minimum": 1, "exclusiveMinimum": True, "type": "integer", "nullable": True}}}
    assert [violation(schema, {"a": value}) is None for value in (None, 2, 1, "x")] == [True, True, False, False]


def test_a_recursive_schema():
    node = {"nullable": True, "type": "OBJECT", "properties": {"next": {"$ref": "#/components/default"}}}
    schema = with_component("default", node)
    assert violation(schema, {"a": {"next": {"next": None}}}) is None
    assert violation(schema, {"a": {"next": 1}}) == 'a.next: the value is not of type "object"'


KEYS = st.sampled_from(NAMES[:4])
VALUES = st.recursive(
    st.sampled_from([None, 1, "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([{"type": kind} for kind in ("null", "string", "integer", "object")] + [{"const": {"type": "A"}}]),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"properties": st.dictionaries(KEYS, inner, max_size=2)}),
        *(st.fixed_dictionaries({key: st.lists(inner, min_size=1, max_size=3)}) for key in ("anyOf", "oneOf", "allOf")),
        *(st.fixed_dictionaries({key: inner}) for key in ("items", "not")),
    ),
    max_leaves=6,
)


def paths(schema, path=""):
    yield path
    for key, value in schema.items():
        if key in ("items", "not"):
            yield from paths(value, f"{path}/{key}")
        elif key not in ("type", "const"):
            for step, inner in value.items() if key == "properties" else enumerate(value):
                yield from paths(inner, f"{path}/{key}/{step}")


@settings(max_examples=200)
@given(SCHEMAS, VALUES, KEYS, st.data())
def test_a_standard_schema_is_decided_as_the_validator_alone_decides_it(part, value, name, data):
    schema = with_component(name, part)
    schema["properties"]["b"] = {"$ref": f"#/components/{name}{data.draw(st.sampled_from(list(paths(part))))}"}
    for key in "ab":
        found = violation(schema, {key: value})
        assert (found is None) == jsonschema_rs.is_valid(schema, {key: value})
        assert found is None or found.startswith(key)
