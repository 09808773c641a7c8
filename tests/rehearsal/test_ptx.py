"""The executor of PTX, on small kernels whose results follow from PTX's manual."""

import struct

import numpy as np
import pytest

from tests.rehearsal import ptx

LANES = np.arange(64)
KERNEL = """
.entry test(.param .u64 out) {
    .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<16>; .reg .b64 %d<4>;
    .shared .align 16 .b8 tile[8192];
    mov.u32 %r0, %tid.x; ld.param.u64 %d0, [out]; mad.wide.u32 %d1, %r0, 4, %d0;
    BODY
    st.global.b32 [%d1], %r1; ret;
}
"""


def run(body, tally=None):
    """Run two warps. %r0 is the thread's number, and %r1 is stored in its word, at %d1."""
    room = np.empty(72, np.uint32)
    words = room[-room.ctypes.data % 32 // 4 :][:64]  # which begin a sector
    words[:] = 100 + LANES
    start, kernel = words.ctypes.data, ptx.parse(KERNEL.replace("BODY", body))["test"]
    arguments = struct.pack("Q", start), [range(start, start + words.nbytes), range(0)]
    ptx.execute(ptx.Launch(kernel, (1, 1, 1), (64, 1, 1), 0, *arguments), tally)
    return words


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("div.s32 %r1, -7, 2;", -3),
        ("rem.s32 %r1, -7, 2;", -1),
        ("shr.s32 %r1, -8, 40;", -1),
        ("shl.b32 %r1, 1, 32;", 0),
        ("mul.hi.s32 %r1, -2, 0x7fffffff;", -1),
        ("bfe.s32 %r1, 0xf0, 4, 4;", -1),
        ("bfi.b32 %r1, 0xab, 0xffff, 4, 4;", 0xFFBF),
        ("prmt.b32 %r1, 0x03020180, 0x07060504, 0x8517;", 0xFF050107),
        ("shf.l.wrap.b32 %r1, 0x80000000, 1, 33;", 3),
        ("lop3.b32 %r1, 0xf0, 0xcc, 0xaa, 0x1a;", 0x1A),
        ("clz.b32 %r1, 0x100;", 23),
        ("cvt.s32.s8 %r1, 0x80;", -128),
        ("cvt.rzi.s32.f32 %r1, 0f7F800000;", 2**31 - 1),
        ("cvt.rn.bf16x2.f32 %r1, 0f3F808000, 0f3F818000;", 0x3F803F82),  # ties go to even
        ("cvt.rna.tf32.f32 %r1, 0f3F801000;", 0x3F802000),
        ("cvt.rz.f32.s32 %r1, 0x1000003;", 0x4B800001),
        ("fma.rn.f32 %r1, 0f3F800001, 0f3F7FFFFE, 0fBF800000;", 0xA8800000),  # rounded once
        ("sub.f16x2 %r1, 0x40003C00, 0x3C004000;", 0x3C00BC00),
        ("add.s16x2 %r1, 0x0001FFFF, 0x00020003;", 0x00030002),  # no carry between the halves
        ("max.f32 %r1, 0f7FC00000, 0f3F800000;", 0x3F800000),
        ("setp.ne.f32 %p0|%p1, 0f7FC00000, 0f00000000; selp.b32 %r1, 1, 2, %p1;", 1),
        ("shfl.sync.down.b32 %r1, %r0, 1, 0x181f, -1;", LANES + (LANES % 8 < 7)),
        ("shfl.sync.bfly.b32 %r1, %r0, 5, 31, -1;", LANES ^ 5),
        ("setp.lt.u32 %p0, %r0, 35; vote.sync.ballot.b32 %r1, %p0, -1;", np.repeat([-1, 7], 32)),
        ("mov.b32 %r1, 0; again: add.s32 %r1, %r1, 2; setp.lt.s32 %p0, %r1, %r0; @%p0 bra again;",
         np.maximum(LANES + LANES % 2, 2)),
        ("and.b32 %r1, %r0, 1; ways: .branchtargets even, odd; brx.idx %r1, ways;"
         "even: mov.b32 %r1, 7; odd: add.s32 %r1, %r1, 1;", 8 - 6 * (LANES % 2)),
    ],
)  # fmt: skip
def test_instructions(body, expected):
    assert (run(body) == np.asarray(expected) % 2**32).all()


def test_a_barrier_waits_for_threads_that_are_further_down():
    body = """
        shl.b32 %r2, %r0, 2; xor.b32 %r3, %r2, 128; setp.ge.u32 %p0, %r0, 32; @%p0 bra late;
        st.shared.b32 [%r2], %r0;
        meet: bar.sync 0; ld.shared.b32 %r1, [%r3]; bra done;
        late: st.shared.b32 [%r2], %r0; bra meet;
        done:"""
    assert (run(body) == LANES ^ 32).all()
    with pytest.raises(ptx.Fault, match="race"):
        run(body.replace("bar.sync 0;", ""))


@pytest.mark.parametrize(("pending", "expected"), [(0, 100 + LANES), (1, 2**32 - 1)])
def test_a_copy_arrives_only_once_it_is_waited_for(pending, expected):
    body = f"""
        shl.b32 %r2, %r0, 2; cp.async.ca.shared.global [%r2], [%d1], 4; cp.async.commit_group;
        cp.async.wait_group {pending}; ld.shared.b32 %r1, [%r2];"""
    assert (run(body) == expected).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.b32 %r1, [%d1+4];", "illegal address in global"),
        ("ld.global.v2.b32 {%r1, %r2}, [%d0+4];", "misaligned"),
        ("ld.shared.b32 %r1, [tile+8192];", "illegal address in shared"),
    ],
)
def test_faults(body, message):
    with pytest.raises(ptx.Fault, match=message):
        run(body)


@pytest.mark.parametrize(
    ("step", "load", "wavefronts", "lost"),
    [
        (0, "ld.shared.b32 %r1", 1, 0),
        (4, "ld.shared.b32 %r1", 1, 0),
        (8, "ld.shared.b32 %r1", 2, 1),
        (128, "ld.shared.b32 %r1", 32, 31),
        (16, "ld.shared.v4.b32 {%r1, %r3, %r4, %r5}", 4, 0),
        (64, "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r3}", 8, 6),
        (80, "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r3}", 2, 0),
    ],
)
def test_the_tally_of_each_warp(step, load, wavefronts, lost):
    tally = ptx.Tally()
    run(f"mul.lo.u32 %r2, %r0, {step}; {load}, [%r2];", tally)
    assert (tally.wavefronts, tally.conflicts.total()) == (2 * wavefronts, 2 * lost)
    assert (tally.instructions["mul"], tally.sectors) == (2, {"written": 8})


def test_a_sector_that_is_read_twice_misses_l1_once():
    tally = ptx.Tally()
    run("ld.global.b32 %r1, [%d1]; ld.global.b32 %r1, [%d0];", tally)
    assert (tally.sectors["read"], len(tally.misses)) == (8 + 2, 8)
    assert tally.lines in (2 + 2 + 2, 4 + 2 + 4)  # the words begin a line, or lie across two
