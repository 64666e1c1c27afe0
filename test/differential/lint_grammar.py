"""Code that breaks a stock transform, and code that only looks as if it did. Holes are as in grammar.py, and:

mask    a vector of bools, however it was computed
places  a vector of positions, whose length is fixed
rows    a matrix whose number of rows follows the data
steps   a vector that takes only its dtype or its size from the data

A program has at most one such line or passage, so that no finding hides the lack of another.
"""

from .grammar import rules

# Far fewer than elsewhere, since a program that lint reports anyway shows no miss.
FEATURES = {"data": 0.15, "numbers": 0.15, "faults": 0.03, "ragged": 0, "draws": 0, "noise": 0}

LEAVES = {
    # From many different vectors, since masks that contradict each other have a fixed size and would show no miss.
    "mask": rules("""
        2 - ({$v} {order} {edge})
        1 - (m[0] {order} {edge})
        1 - (m[1].relu() != 0)
        1 - m[2].signbit()
        1 - (x.flip(0) {order} {edge})
    """),
    "places": rules("2 - {$v}.argsort() \n 1 - torch.arange(4) \n 1 - ({$v} > {edge}).long()"),
    "rows": rules("1 - m[m[:, {place}] {order} {edge}]"),
}

EXPRESSIONS = {
    "mask": rules("""
        2 - ({mask} * {mask})
        1 - ({mask} + {mask})
        1 - ({mask} & {mask})
        1 - ({mask} ^ {mask})
        1 - (~{mask})
        1 - torch.maximum({mask}, {mask})
        1 - torch.min({mask}, {mask})
        1 - torch.where({mask}, {mask}, {mask})
        1 - torch.logical_or({v}.relu(), {mask})
        1 - {mask}.flip(0)
        1 - {mask}.roll(1)
        1 - {mask}[{places}]
        1 - {mask}.gather(0, {places})
        1 - {mask}.clone().masked_fill({mask}, True)
        1 - torch.cat([{mask}[:2], {mask}[2:]])
        1 - torch.stack([{mask}, {mask}])[{int} % 2]
        1 - torch.stack([{mask}, {mask}]).amax(0)
        1 - torch.stack([{mask}, {mask}]).max(0)[0]
        1 - (m {order} {edge}).any(0)
        1 - (m {order} {edge}).unbind(0)[1]
        1 - {v}.relu().to(torch.bool)
        1 - {v}.relu().type_as({mask})
        1 - {v}.relu().to({mask}.dtype)
        1 - ({mask} if {test} else {mask})
    """),
    "places": rules("""
        2 - ({mask} * 2)
        1 - ({mask} + {places} // 2)
        1 - {mask}.cumsum(0).clamp(max=3)
        1 - torch.stack([{mask}, {mask}]).sum(0)
        1 - torch.where({mask}, {places}, {places})
        1 - {v}.sort()[1]
        1 - m.max(0)[1]
        1 - {mask}.type_as({places})
        1 - ({places} & 1)
    """),
    "rows": rules("""
        1 - m[{mask}[:3]]
        1 - {rows}.sin()
        1 - ({rows} * {v})
        1 - ({rows} @ weight)
        1 - {rows}[1:]
        1 - torch.cat([{rows}, {rows}])
    """),
    "steps": rules("""
        2 - torch.linspace(0, 1, 4).type_as({v})
        1 - torch.arange(4).to({v})
        1 - torch.arange(4).to({v}.dtype)
        1 - torch.ones(1).expand_as({v})
        1 - torch.arange(4).view_as({v})
    """),
}

PASSAGES = """
total = total + {v}[{mask}].sum()

total = total + {v}[{places}][0]

@kept = {v}[{mask}]
total = total + @kept.sum() / (len(@kept) + 1)

@taken = {v}[{places}]
total = total + @taken.sum() / @taken.size(0)

@mask = {mask}
for _ in range({int} % 2 + 1):
    @mask = @mask & {mask}
total = total + {v}[@mask].numel()

@mask = torch.zeros_like(x, dtype=torch.bool)
for @row in m:
    @mask = @mask + (@row {order} {edge})
total = total + {v}[@mask].sum()

@places = {places}
for _ in range(2):
    @places = @places[{places}]
total = total + {v}[@places].mean() + len(x[@places])

@masks = [{mask}]
for _ in range(2):
    @masks.append(@masks[-1] | {mask})
total = total + len({v}[@masks[-1]])

@pair = ({mask}, {v})
total = total + @pair[1][@pair[0]].size(0)

@mask = torch.zeros_like(x).to(torch.bool)
@mask[1:] = {mask}[1:]
total = total + {v}[@mask].size(0)

@copy = {v}.clone()
@copy[{mask}] = {c}
total = total + @copy.sum()

@copy, @mask = {v}.clone(), {mask}
@copy[@mask] = {v}[@mask].sin()
total = total + @copy.sum()

total = total + torch.tensor_split({v}, {v}.argmax().reshape(1))[0].sum()

total = total + torch.tensor_split({v}, {mask}.sum() + 1)[0].sum()

total = total + torch.tensor_split({v}, [1, 3])[1].sum() + {v}.tensor_split(2)[0].sum()

total = total + {v}.narrow(0, {v}.argmax() % 3, 2).sum()

total = total + {v}[:{mask}.sum()].sum()

total = total + {v}[{v}.argmax()]

total = total + torch.arange({mask}.sum()).sum()

total = total + torch.zeros([int({mask}.sum())]).numel()

total = total + torch.nn.functional.one_hot({places}).to(REAL).mean()

total = total + torch.nn.functional.one_hot({places}, 4).to(REAL)[0, 1]

total = total + {v}.repeat_interleave({places}).sum()

total = total + {v}.repeat_interleave(2).size(0)

total = total + len(torch.unique({places} * {mask}))

total = total + torch.bincount({places} * {mask}).size(0)

total = total + {mask}.nonzero().size({int} % 2)

for @item in {v}.masked_select({mask}):
    total = (total + @item).sin()

for @part in {rows}.split(1):
    total = (total + @part.sum()).sin()

@rows = {rows}
if @rows.size(1) == 4:
    total = total + @rows.sum()

@rows = {rows}
if @rows.shape[-1] > 2 and @rows.dim() == 2:
    total = total + @rows.sum()

@count, @width = {rows}.shape
total = total + @width

@rows = {rows}
if @rows.size(0) > 1:
    total = total + @rows.sum()

total = total + {rows}[:, torch.arange(4) > 0].size(0)

total = total + torch.nn.functional.linear({rows}, {v}).size(-1)

@shapes = [x.size()]
@shapes.append({rows}.size())
total = total + @shapes[1][0]

total = total + len({v}[1 - {mask}.to(torch.uint8)])

@rows = {rows}.t()
total = total + @rows.size(1)

@steps = {steps}
for @i in range(4):
    if @steps[@i] > 0.5:
        total = total + 1

total = total + ({steps} * {v}).sum()

if {v}.dtype == {s}.dtype and {v}.is_floating_point():
    total = total + 1

if {mask}.any():
    total = total + 1

total = total + {v}.masked_fill({s} > {edge}, 2).sum() + torch.full_like(x, {s}).sum()

total = total + {v}.sum().item() * 2

@values: list[float] = {v}.tolist()
total = total + @values[1]

if torch.allclose({v}, {v}.relu()):
    total = total + 1
""".strip().split("\n\n")
