"""A plan as the Julia source of upstream's estimator. It holds checked numbers and fixed names, never a user's text."""

from __future__ import annotations

from collections.abc import Sequence

from ...nn.base import Node
from ..base import Plan


def estimator_text(plan: Plan, statistics: bool = False) -> str:
    """``statistics`` has Julia compute a DeepSet's ``S``, which otherwise arrives with ``X``."""
    summary, head = _layer(plan.summary, statistics), plan.head
    if head is None:
        return f"as_estimator({summary})"
    if plan.kind == "gaussians":
        return f"PointEstimator({summary}, {_layer(head['network'])})"
    sizes = f"{head['d']}, {head['summaries']}"
    if plan.kind == "mixture":
        return (
            f"PosteriorEstimator({summary}, GaussianMixture({sizes}; num_components = {head['layers'][0]['outputs']}))"
        )
    if plan.kind == "flow":
        options = f"num_coupling_layers = {len(head['layers'])}, width = {head['width']}"
        return f"PosteriorEstimator({summary}, NormalisingFlow({sizes}; {options}))"
    if plan.kind == "ratio":
        return f"RatioEstimator({summary}, {sizes})"
    return f"{plan.kind.title()}Estimator({summary}, {sizes}; probs = {list(head['probs'])})"


def _tuple(values: Sequence[int]) -> str:
    return f"({''.join(f'{value},' for value in values)})"


def _layer(node: Node, statistics: bool = False) -> str:
    kind, activation = node["type"], node.get("activation")
    match kind:
        case "Source":
            return "network"
        case "Chain":
            return f"Chain({', '.join(map(_layer, node['layers']))})"
        case "Parallel":
            return f"Parallel(vcat, {', '.join(map(_layer, node['layers']))})"
        case "DeepSet":
            names = node["S"] if statistics and node["S"] else ["nothing"]
            S = names[0] if len(names) == 1 else f"z -> vcat({', '.join(f'{name}(z)' for name in names)})"
            return f"DeepSet({_layer(node['psi'])}, {_layer(node['phi'])}, {node['aggregate']}; S = {S})"
        case "Dense":
            return f"Dense({node['inputs']} => {node['outputs']}, {activation})"
        case "Conv":
            pad = _tuple([end for ends in node["pad"] for end in ends])
            options = f"stride = {_tuple(node['stride'])}, pad = {pad}, bias = {str(node['bias'] is not None).lower()}"
            return f"Conv({_tuple(node['kernel'])}, {node['inputs']} => {node['outputs']}, {activation}; {options})"
        case "NormalisedConv":
            return f"NormalisedConv({_tuple(node['kernel'])}, {node['outputs']})"
        case "FillGaps" | "Observed":
            return f"{kind}({_layer(node['layer'])})"
        case "Activation":
            return f"Activation({activation})"
        case "Logarithms":
            return f"Logarithms({node['count']})"
        case "MaxPool" | "MeanPool":
            return f"{kind}({_tuple(node['kernel'])}; stride = {_tuple(node['stride'])})"
        case "Flatten":
            return "Flux.flatten"
        case "BatchNorm":
            return f"BatchNorm({node['inputs']}, {activation})"
        case "LayerNorm":
            return f"layernorm({_tuple(node['shape'])}, {activation}, {node['eps']})"
        case "Dropout":
            return f"Dropout({node['p']})"
        case "ResidualBlock":
            join = f"Parallel(+, identity, {_layer(node['shortcut'])})" if node["shortcut"] else "+"
            return f"Chain(SkipConnection({_layer(node['body'])}, {join}), relu)"
        case "GlobalMeanPool" | "GlobalMaxPool":
            return f"{kind}()"
    raise ValueError(f"the Julia engine has no layer {kind!r}")
