"""Every instruction form: its values, the targets that assemble it, and the message on those that do not."""

import re
from dataclasses import replace

import pytest

from descriptors import ARCHITECTURES, Architecture, DescriptorError, Feature
from tcgen05 import runtime
from tests.assembling import with_cubin
from tests.tcgen05 import catalogue
from tests.tcgen05.catalogue import FORMS, TARGETS, accepted, refusals
from tests.tmem import rig

pytestmark = pytest.mark.filterwarnings("ignore:This static loop")  # the rig has a branch for every form


@pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{FORMS.index(form)}-{form.row}")
def test_values(blackwell, form):
    if form in refusals(blackwell.arch):
        if not isinstance(blackwell, runtime.Simulator):
            pytest.skip(refusals(blackwell.arch)[form])
        others = tuple(other for other in refusals(blackwell.arch) if other.cta_group == form.cta_group)
        rig.check(replace(blackwell, arch="sm_103a"), others, form)
    else:
        rig.check(blackwell, accepted(blackwell.arch, form.cta_group), form)


def one_step_each(forms):
    """The same opcodes, which compile faster without each MMA's walk along K."""
    return tuple(replace(form, steps=1) if hasattr(form, "steps") else form for form in forms)


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("cta_group", [1, 2])
def test_every_form_that_a_target_has_assembles(arch, cta_group):
    forms = accepted(arch, cta_group)
    if arch != "sm_100a":  # whose kernels `test_values` has compiled already
        forms = one_step_each(forms)
    kernel = rig.compiled(forms, arch)
    assert with_cubin(kernel).cubin.startswith(b"\x7fELF")
    assert len(re.findall(r"tcgen05\.(?:mma|ld|st|cp|shift)", kernel.ptx)) > len(forms) > 50


@pytest.mark.parametrize("arch", [row.name for row in ARCHITECTURES if not row.has_tcgen05])
def test_other_targets_refuse_every_form(arch):
    assert len(refusals(arch)) == len(FORMS)
    assert all(f"{arch} does not have tcgen05; compile for sm_100a" in text for text in refusals(arch).values())


@pytest.mark.parametrize("arch", TARGETS)
def test_what_we_refuse_the_assembler_refuses_too(arch, monkeypatch):
    one_for_each_message = {message: form for form, message in refusals(arch).items()}
    assert one_for_each_message
    monkeypatch.setattr(Architecture, "require", lambda *_: None)
    for message, form in one_for_each_message.items():
        assert re.match(rf"{arch} does not have .*; compile for sm_1", message)
        if Feature.MMA_K96.value not in message:  # that one is a bit of a register, which no assembler sees
            with pytest.raises(Exception, match=r"not supported|requires") as refused:
                runtime.compile(rig.rig, (form,), arch=arch, block=rig.THREADS)
            assert not isinstance(refused.value, DescriptorError)


def test_the_coverage_page_is_current():
    assert catalogue.PAGE.read_text("utf-8") == catalogue.page(), "run python -m tests.tcgen05.catalogue"
