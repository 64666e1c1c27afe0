"""Masks, growing lists and slices from data. Holes are as in grammar.py, and there are three more kinds:

r       a vector whose length follows the data, and may be 0
places  such a vector of positions in a `v`
trail   a list of at least one scalar, which grows
"""

from .grammar import rules

KINDS = ["r", "r", "r", "places", "trail"]
AS_RESULT = {
    "r": "({0} * torch.arange({0}.size(0)).to(REAL).cos()).sum() + len({0})",
    "places": "({0} * (torch.arange({0}.size(0)) + 1) + 1).sum()",
    "trail": "torch.stack({0}).cumsum(0).sum()",
}
TAMED = {"r": ("{}[:5].tanh()", "{}[-3:].sin()"), "places": ("{}[:5]",)}

LEAVES = {
    "r": rules("8 - {$r} \n 2 - {$v}[{$v} {order} {edge}] \n 1 - {$v}[:int({$n}) % 5]"),
    "places": rules("4 - {$places} \n 1 - torch.nonzero({$v} {order} {edge}).squeeze(1)"),
}

EXPRESSIONS = {
    "r": rules("""
        3 - {v}[{v} {order} {edge}]
        1 - torch.masked_select({v}, {v} {order} {edge})
        1 - m[m {order} {edge}]
        1 - m[:, {v} {order} {edge}].sum(0)
        1 - m[m[:, 0] {order} {edge}].reshape(-1)
        1 - (m[m[:, 1] {order} {edge}] @ {v}.tanh())
        2 - {v}[{places}]
        1 - {v}[int({n}):]
        1 - {v}[int({n}):int({n})]
        1 - {v}[:{int}]
        1 - {r}[1:]
        1 - {r}[:-1]
        0.5 - {r}[::2]
        1 - {r}[int({n}) % 3:]
        2 - torch.cat([{r}, {r}])
        1 - torch.cat([{r}, {s}.unsqueeze(0)])
        2 - ({r} * {s}.tanh())
        1 - ({r} + {edge}).sin()
        1 - ({r}.abs() + 0.1).log()
        1 - {r}.flip(0)
        0.5 - {r}.cumsum(0)
        0.5 - {r}.softmax(0)
        0.5 - {r}.sort(stable=True, dim=0)[0]
        1 - {v}.repeat_interleave(({v} * 2 + {edge}).long().clamp(0, 2))
        1 - torch.arange(int({n}) % 4).to(REAL)
        0.5 - torch.ones([int({n}) % 3], dtype=REAL)
        0.5 - torch.bincount({places}).to(REAL)
        1 - torch.stack({$trail})
        1 - ({r} if {test} else {r})
        0.5 - ({r} if {test} else {v} * 1)
    """),
    "places": rules("""
        2 - torch.where({v} {order} {edge})[0]
        1 - torch.nonzero(m {order} {edge})[:, 1]
        1 - torch.unique_consecutive(({v} * 2 + {edge}).long().clamp(0, 3))
        1 - torch.unique({places})
        1 - torch.arange(int({n}) % 5)
        1 - {places}[1:]
        1 - torch.cat([{places}, {places}])
    """),
    "trail": rules("1 - [{fresh_s}] \n 0.3 - [{fresh_s}, {fresh_s}]"),
    "fresh_s": rules("""
        8 - {r}.sum()
        2 - ({r}.sum() / max(len({r}), 1))
        2 - torch.cat([{r}, {v}[:1]]).max()
        2 - torch.cat([{v}[:1], {r}]).mean()
        2 - torch.cat([{v}[:1], {r}])[-1].clone()
        1 - {r}.tanh().prod()
        3 - ({$trail}[-1] * 1)
        2 - torch.stack({$trail}).mean()
    """),
    "fresh_v": rules("""
        2 - {v}.index_fill(0, {places}, {c})
        2 - torch.cat([{r}, {v}])[:4].clone()
    """),
    "int": rules("3 - len({r}) \n 1 - {places}.numel() \n 2 - len({$trail})"),
    "b": rules("2 - ({r} {order} {edge}).any() \n 1 - ({r} {order} {edge}).all()"),
}

STATEMENTS = rules("""
    12 - {$trail}.append({fresh_s}.tanh())
    4 - total = total + {r}.sin().sum()
""")

# As in eager_grammar.py.
PASSAGES = """
@rest = {r}
if len(@rest) > 0:
    total = total + (@rest.mean() + @rest.min() + @rest[0]).sin()

for @item in {r}:
    total = (total + @item).sin()
    *..

for @place in {places}:
    total = total * 0.5 + {v}[@place].sin()

@copy, @mask = {v}.clone(), {v} {order} {edge}
@copy[@mask] = {v}[@mask].sin()
total = total + (@copy * table).sum().sin()

@copy = {v}.clone()
@copy[@copy > 0.13] = @copy[@copy > 0.13].log()
total = total + (@copy * table).sum().sin()

@copy, @cut = {v}.clone(), int({n})
@copy[@cut:] = {v}[@cut:] * 2
total = total + (@copy * table).sum().sin()

@places = {places}
total = total + (torch.zeros_like(x).index_add(0, @places, {v}[@places]) * table).sum().sin()

@left = {r}
while len(@left) > 0:
    total = total * 0.5 + @left[0].sin()
    @left = @left[1:][@left[1:] < @left[0] - 0.013]

@grown = {r}
for _ in range(4):
    @grown = torch.cat([@grown, {s}.sin().unsqueeze(0)])
    if {test}:
        break
total = total + @grown.mean().sin()
""".strip().split("\n\n")
