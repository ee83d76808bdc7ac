"""--recompute finds caches that are stale in, or because of, libraries that it knows nothing of."""

import re

import pytest
from support.audit import audit, kinds

pytestmark = pytest.mark.slow

IN_STOCK = {
    "UnitBase.si": """
        from astropy import units
        with units.set_enabled_equivalencies(units.mass_energy()):
            units.erg.si
        units.erg.si
    """,
    "_get_supported_language_variant": """
        import django, pathlib
        from django.conf import settings
        from django.test import override_settings
        from django.utils.translation import get_supported_language_variant

        settings.configure(LANGUAGES=[("qq", "Q"), ("qq-aa", "QA")]), django.setup()
        pathlib.Path("qq/LC_MESSAGES").mkdir(parents=True)
        pathlib.Path("qq/LC_MESSAGES/django.mo").touch()
        get_supported_language_variant("qq")
        with override_settings(LOCALE_PATHS=["."]):
            get_supported_language_variant("qq")
    """,
    "ParserHelper.from_string": """
        import decimal, pint.util
        for decimal.getcontext().prec in 3, 9:
            pint.util.ParserHelper.from_string("2/3 * second", decimal.Decimal)
    """,
    "AssocOp.__new__": """
        import sympy, threading
        y = sympy.Symbol("y")
        with sympy.evaluate(False):
            y * y
            (thread := threading.Thread(target=lambda: y * y)).start(), thread.join()
    """,
}


@pytest.mark.parametrize("function", IN_STOCK)
def test_a_librarys_own_stale_cache(tmp_path, function):
    assert kinds(audit(tmp_path, IN_STOCK[function], "--recompute")) == {function: "differs"}


def test_a_change_of_torchs_default_dtype_and_its_remedy(tmp_path):
    code = """
        import functools, hotscope.external, torch
        @functools.cache
        def mask(size): return torch.ones(size)
        @functools.cache
        def noise(size): return torch.randn(size, dtype=torch.float32)

        mask(2), noise(2), torch.set_default_dtype(torch.float64)
        print(mask(2).dtype, len(noise(2)))
    """
    (finding,) = audit(tmp_path, code, "--recompute").findings
    assert (finding["function"], len(finding["state"])) == ("mask", 1)
    assert re.fullmatch("torch's setting '.*dtype'", finding["state"][0]["name"])
    option = finding["remedy"].partition("give it ")[2]
    cured = code.replace("functools.cache", f"hotscope.trace_cache({option})", 1)
    result = audit(tmp_path, cured, "--recompute", "--strict")
    assert (result.stdout, result.returncode) == ("torch.float64 2\n", 0)


def test_a_change_that_pydantic_settings_would_read_and_its_remedy(tmp_path):
    code = """
        import functools, hotscope, os, pydantic_settings
        class Settings(pydantic_settings.BaseSettings):
            shop_port: int = 80

        @functools.cache
        def settings():
            pass
            return Settings()

        settings(), os.environ.update(OTHER="1"), settings()
        CHANGE
        print(settings().shop_port)
    """
    assert kinds(audit(tmp_path, code.replace("CHANGE", ""), "--recompute")) == {
        "settings": "at risk"
    }
    code = code.replace("CHANGE", "os.environ['SHOP_PORT'] = '81'")
    (finding,) = audit(tmp_path, code, "--recompute").findings
    assert [state["name"] for state in finding["state"]] == ["os.environ['SHOP_PORT']"]
    call = re.search("call (.*) in it", finding["remedy"])[1]
    cured = code.replace("functools.cache", "hotscope.trace_cache").replace("pass", call)
    result = audit(tmp_path, cured, "--recompute", "--strict")
    assert (result.stdout, result.returncode) == ("81\n", 0)


DJANGO = """
    import django, functools
    from django.conf import settings
    from django.test import override_settings
    from django.utils import translation
    settings.configure(), django.setup()

    @functools.cache
    def label(): return translation.gettext("Yes")
    @functools.cache
    def zone(): return settings.TIME_ZONE

    label(), zone()
    with translation.override("de"):
        label()
    with override_settings(TIME_ZONE="Asia/Tokyo"):
        zone()
"""


def test_djangos_overrides(tmp_path):
    found = kinds(audit(tmp_path, DJANGO, "--recompute"))
    assert (found["label"], found["zone"]) == ("differs", "differs")
    result = audit(tmp_path, DJANGO, "--track", "django.conf:settings")
    assert kinds(result)["zone"] == "stale" and "django.conf.settings('TIME_ZONE')" in result.stderr


def test_a_cache_that_uses_jax_is_found_or_said_to_be_unchecked(tmp_path):
    code = """
        import functools, jax
        size = 300

        @functools.cache
        def total(): return float(jax.jit(lambda x: (x @ x).sum())(jax.numpy.ones((size, size))))

        total()
        size = 301
        print(total())
    """
    result = audit(tmp_path, code, "--recompute")
    rows = result.report["checked"]["recomputed"]["not_checked"]
    reasons = {row["function"]: row["reason"] for row in rows}
    assert result.stdout == "27000000.0\n" and "Warning" not in result.stderr
    assert "total" in reasons or kinds(result)["total"] == "differs"
    assert "JAX may not survive a fork" in reasons.values()
