from hypothesis import given
from hypothesis import strategies as st

from ledger.chain import keys

P = 2**255 - 19
D = -121665 * pow(121666, -1, P) % P
ORDER = 2**252 + 27742317777372353535851937790883648493


def add(one, other):
    """The twisted Edwards addition law, as RFC 8032 gives it."""
    (x1, y1), (x2, y2) = one, other
    cross = D * x1 * x2 * y1 * y2
    return (x1 * y2 + x2 * y1) * pow(1 + cross, -1, P) % P, (y1 * y2 + x1 * x2) * pow(1 - cross, -1, P) % P


def times(count, point):
    result = (0, 1)
    for bit in f"{count:b}":
        result = add(result, result)
        result = add(result, point) if bit == "1" else result
    return result


def small_order_points():
    for y in range(2, 100):
        square = (y * y - 1) * pow(D * y * y + 1, -1, P) % P
        if pow(x := pow(square, (P + 3) // 8, P), 2, P) == square:
            torsion = times(ORDER, (x, y))
            if len(points := {times(count, torsion) for count in range(8)}) == 8:
                return points
    raise AssertionError


def test_every_spelling_of_every_small_order_point_is_weak():
    heights = {y + wrap for _, y in small_order_points() for wrap in (0, P) if y + wrap < 2**255}
    spellings = [(y | sign << 255).to_bytes(32, "little") for y in heights for sign in (0, 1)]
    assert len(spellings) == 14
    assert all(map(keys.is_weak, spellings))


@given(st.binary(min_size=32, max_size=32), st.binary())
def test_a_real_key_is_sound_and_signs_one_domain_only(seed, message):
    signer = keys.Signer.from_seed(seed)
    signature = signer.sign(keys.tagged("update", message))
    assert not keys.is_weak(signer.public)
    assert keys.is_signed(signer.public, signature, keys.tagged("update", message))
    assert not keys.is_signed(signer.public, signature, keys.tagged("block", message))
    assert not keys.is_signed(signer.public, signature[:-1], keys.tagged("update", message))
