"""Symmetric rules on the tetrahedron with positive weights, which take about a third of the points of a product rule.

They are from J. Jaśkowiec and N. Sukumar, "High-order symmetric cubature rules for tetrahedra and pyramids",
International Journal for Numerical Methods in Engineering 122 (2021), 148-171.
"""

from itertools import permutations

import numpy as np
from numpy import ndarray

# By degree, the orbits: a weight, a pattern of barycentric coordinates, and the values of all its letters but the last.
_ORBITS: dict[int, list[tuple[float, str, tuple[float, ...]]]] = {
    5: [
        (0.018781320953002632, "aaab", (0.3108859192633006,)),
        (0.012248840519393666, "aaab", (0.09273525031089119,)),
        (0.007091003462846916, "aabb", (0.04550370412564958,)),
    ],
    7: [
        (0.015914214910688465, "aaaa", ()),
        (0.007054930201661166, "aaab", (0.3157011497782028,)),
        (0.0053161546388096, "aabb", (0.050489822598396406,)),
        (0.0013517951383172167, "aabc", (0.0212654725414832, 0.1466388138184851)),
        (0.006201188454722433, "aabc", (0.188833831026001, 0.047160700360997954)),
    ],
    8: [
        (0.007968831339051116, "aaab", (0.18681275827072097,)),
        (0.004954642347799033, "aaab", (0.11446240676123048,)),
        (0.0072545540364958834, "aaab", (0.3138065922724016,)),
        (0.0014387893368024997, "aaab", (0.04457737944884621,)),
        (0.006148423544977733, "aabb", (0.0654834905438424,)),
        (0.002416171118476583, "aabc", (0.20389317466211032, 0.005073320750421606)),
        (0.0011929003112072665, "aabc", (0.021247779669571698, 0.24282751426755167)),
    ],
    9: [
        (0.009477770708925283, "aaaa", ()),
        (0.0042823794482538665, "aaab", (0.16790660523674278,)),
        (0.00038315389217139997, "aaab", (0.09143627051407627,)),
        (0.0050760064445985, "aaab", (0.32185566481765326,)),
        (0.0011872870567064832, "aaab", (0.04183769590036562,)),
        (0.006140609246823983, "aabb", (0.10672943857484635,)),
        (0.0017203427970349666, "aabc", (0.033957168183088915, 0.2136925696523978)),
        (0.0012724811923301499, "aabc", (0.4606581810547776, 3.4137568327707868e-09)),
        (0.0033930037697912667, "aabc", (0.1843879435000152, 0.03401339023811967)),
    ],
    10: [
        (0.008608482042682917, "aaaa", ()),
        (0.002244662111943383, "aaab", (0.0725517574174378,)),
        (0.004411153208281583, "aaab", (0.30789594786692287,)),
        (0.0008511746380239166, "aabb", (0.02371913960722094,)),
        (0.003941666026374266, "aabb", (0.09657977306910726,)),
        (0.0042195611084946995, "aabc", (0.20173860684767986, 0.07385418101848618)),
        (0.0009027105679079834, "aabc", (0.15483970074386177, 0.0028157426292368948)),
        (0.0013589431686757, "aabc", (0.4125991504993639, 0.0006579825073400603)),
        (0.0018543286266021332, "aabc", (0.03889072755780654, 0.2657575065627199)),
        (0.0002209464747107, "aabc", (0.005604847951021341, 0.09324134903525838)),
    ],
}
DEGREES = tuple(_ORBITS)


def symmetric_rule(degree: int) -> tuple[ndarray, ndarray]:
    """Return the points (q, 3) and the weights of the rule of one of the `DEGREES`."""
    rows = []
    for weight, pattern, values in _ORBITS[degree]:
        shares, last = dict(zip("abc", values, strict=False)), pattern[-1]
        shares[last] = (1 - sum(shares[letter] for letter in pattern.rstrip(last))) / pattern.count(last)
        rows += [(*map(shares.__getitem__, order[1:]), weight) for order in sorted(set(permutations(pattern)))]
    table = np.array(rows)
    return table[:, :3], table[:, 3]
