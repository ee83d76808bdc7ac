from ._carry.decorators import _first_step, _inside, _layer_with, isolated
