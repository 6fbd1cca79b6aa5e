import pickle
import random
from ipaddress import ip_address, ip_network

import numpy as np
import pytest

from thingwatch.core.addresses import HALVES, packed_address
from thingwatch.core.errors import InputError
from thingwatch.intel import prepare
from thingwatch.intel.indicator import IndicatorType
from thingwatch.intel.indicators import NO_HIT, Hit, Indicators

MD5, SHA256, TLSH = "fe" * 16, "cd" * 32, "T1" + "EF" * 35


def texts(indicators, hits):
    return [None if hit == NO_HIT else indicators.hit(hit).indicator for hit in hits]


def by_address(indicators, *endpoints):
    halves = np.array([HALVES.unpack(packed_address(address)) for address, _ in endpoints])
    return texts(indicators, indicators.addresses(*halves.T, [port for _, port in endpoints]))


def spans(words):
    lengths = np.array([len(word) for word in words], np.uint16)
    return np.frombuffer("".join(words).encode(), np.uint8), lengths.cumsum() - lengths, lengths


def by_name(indicators, *names):
    return texts(indicators, indicators.domains(*spans(names)))


def test_an_address_with_a_port_matches_only_there(saved):
    indicators = Indicators([saved("203.0.113.9:23\n203.0.113.8\n203.0.113.8:23\n2001:db8::1")])
    asked = {
        ("203.0.113.9", 23): "203.0.113.9:23",
        ("203.0.113.9", 80): None,
        ("203.0.113.9", 0): None,
        ("203.0.113.8", 23): "203.0.113.8:23",
        ("203.0.113.8", 80): "203.0.113.8",
        ("2001:db8::1", 80): "2001:db8::1",
        ("2001:db8::2", 80): None,
    }
    assert by_address(indicators, *asked) == list(asked.values())


@pytest.mark.parametrize("base", ["198.18.0.0", "2001:db8::", "2001:db8::7fff:ffff:ffff:f800"])
def test_the_narrowest_range_that_holds_an_address_is_found(saved, base):
    chance, first = random.Random(0), ip_address(base)
    listed = [
        ip_network((first + chance.randrange(4000), first.max_prefixlen - bits), strict=False)
        for bits in chance.choices(range(1, 9), k=40)
    ]
    indicators = Indicators([saved("\n".join(map(str, listed)))])
    asked = [first + step for step in range(-2, 4300)]
    holders = ([each for each in listed if address in each] for address in asked)
    expected = [str(max(held, key=lambda n: n.prefixlen)) if held else None for held in holders]
    assert by_address(indicators, *((str(address), 80) for address in asked)) == expected


def test_a_domain_covers_those_under_it(saved):
    indicators = Indicators([saved("evil.example\ndeep.evil.example\nhttp://shared.example/bot")])
    asked = {
        "evil.example": "evil.example",
        "A.Evil.Example.": "evil.example",
        "evil.example:8080": "evil.example",
        "a.deep.evil.example": "deep.evil.example",
        "notevil.example": None,
        "evil.example.org": None,
        "example": None,
        "shared.example": None,
        "": None,
    }
    assert by_name(indicators, *asked) == list(asked.values())


def test_a_url_needs_its_host_and_its_path(saved):
    url, query, path = "http://shared.example:81/a/bot", "shared.example/get?id=1", "/bot.arm7"
    indicators = Indicators([saved("\n".join((url, query, path, "evil.example")))])
    asked = {
        ("shared.example:81", "/a/bot"): url,
        ("shared.example", "/a/bot?now"): url,
        ("shared.example", "/a/bot2"): None,
        ("other.example", "/a/bot"): None,
        ("shared.example", "/get?id=1"): query,
        ("shared.example", "/get?id=2"): None,
        ("203.0.113.9:81", "/bins/bot.arm7"): path,
        ("203.0.113.9", "/robot.arm7"): None,
        ("maker.example", "/bot.arm7"): None,
        ("", "/bot.arm7"): None,
        ("evil.example", ""): None,
    }
    text, starts, lengths = spans([word for pair in asked for word in pair])
    hits = indicators.urls(text, starts[::2], lengths[::2], starts[1::2], lengths[1::2])
    assert texts(indicators, hits) == list(asked.values())


def test_a_file_is_found_by_any_hash_with_its_list_and_family(saved):
    saved(f"sha256,tlsh,family\n{SHA256},{TLSH},Mirai\n", "lists/bazaar.csv")
    saved("See example.org", "lists/README.md")
    indicators = Indicators([saved(MD5, "lists/more/ours.txt").parents[1]])
    assert indicators.file("0" * 32, SHA256) == Hit(
        "bazaar.csv", "Mirai", SHA256, IndicatorType.HASH
    )
    assert indicators.file(MD5.upper()) == Hit("ours.txt", None, MD5, IndicatorType.HASH)
    assert indicators.file(SHA256[:-1] + "0") is None
    assert indicators.hash_names == {"md5", "sha256"}
    (digest,), (hit,) = indicators.tlsh
    assert (digest, indicators.hit(hit).family) == (TLSH, "Mirai")
    assert by_name(indicators, "a.example") == by_address(indicators, ("203.0.113.9", 1)) == [None]


def test_lists_are_prepared_once_and_again_when_they_change(saved, monkeypatch):
    path = saved("evil.example", "lists/a.txt")
    first = Indicators([path.parent])
    with monkeypatch.context() as patch:
        patch.delattr(prepare, "prepare")
        assert by_name(pickle.loads(pickle.dumps(first)), "evil.example") == ["evil.example"]
    assert not first.has_changed()
    saved("bad.example", "lists/b.txt")
    assert first.has_changed()
    second = first.reloaded()
    saved("vile.example", "lists/a.txt")
    assert second.has_changed()
    assert by_name(second.reloaded(), "evil.example", "bad.example") == [None, "bad.example"]
    assert by_name(first, "evil.example", "bad.example") == ["evil.example", None]


@pytest.mark.parametrize(
    "damaged", [lambda _: b"", lambda b: b[:-40], lambda b: b[:-99] + b"x" * 99]
)
def test_a_damaged_cache_is_made_again(saved, tmp_path, damaged):
    Indicators([path := saved("evil.example")])
    (cache,) = tmp_path.rglob("*.prepared")
    cache.write_bytes(damaged(whole := cache.read_bytes()))
    assert by_name(Indicators([path]), "evil.example") == ["evil.example"]
    assert cache.read_bytes() == whole


def test_it_needs_no_writable_folder(saved):
    saved("a file in the folder's place", "cache")
    assert by_name(Indicators([saved("evil.example")]), "evil.example") == ["evil.example"]


def test_a_missing_or_broken_list_is_an_error_that_names_it(saved, tmp_path):
    with pytest.raises(InputError, match=r"absent\.txt does not exist"):
        Indicators([tmp_path / "absent.txt"])
    with pytest.raises(InputError, match=r"cut\.json: its JSON"):
        Indicators([saved('{"data": [', "lists/cut.json").parent])
