"""What is wrong with a problem on a shape is said before any training."""

import pytest

import ucde
from ucde.errors import UcdeError

DISC = {
    "unknowns": "u",
    "domain": {"x": [-1, 1], "y": [-1, 1]},
    "shape": {"rim": "x^2 + y^2 < 1"},
    "equations": ["u_xx + u_yy = 1"],
    "conditions": ["u(rim) = 0"],
}
LAYERS = {"shape": None, "equations": ["(where(x < 0, 1, 2)*u_x)_x + u_yy = 1"]}
UNSTEADY = {"domain": {"t": [0, 1], "x": [-1, 1], "y": [-1, 1]}, "equations": ["u_t = u_xx + u_yy"]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"shape": {"rim": "x^2 + y^2 < 1", "hole": "x^2 + y^2 > 1e-6"}},
            r"boundary hole needs 1 and has 0.*u\(hole\)",
        ),
        ({"shape": {"rim": "x^2 + y^2 < 1.5"}}, "the side .=-?1 needs 1 and has 0"),
        ({"shape": {"rim": "x^2 + y^2 > 9"}}, "it is empty"),
        ({"shape": {"rim": "polygon((0, 0), (1, 1), (1, 0), (0, 1))"}}, "crosses itself"),
        ({"shape": {"rim": "polygon((0, 0), (1, 1), (0, 0))"}}, "three different corners"),
        ({"shape": {"rim": "polygon((0, 0), (1, x), (0, 1))"}}, "with fixed numbers"),
        ({"shape": {"rim": "polygon(missing.csv)"}}, "missing.csv"),
        ({"shape": {"rim": "x^2 + y^2"}}, "expected a comparison"),
        ({"shape": {"rim": "x^2 + y^2 < r"}, "parameters": {"r": {"low": 0.5, "high": 1}}}, "uncertain parameter"),
        (UNSTEADY | {"shape": {"rim": "x^2 + y^2 < 1 - t"}}, "shape that moves"),
        ({"conditions": ["u(rin) = 0"]}, "no boundary is named 'rin'; did you mean 'rim'"),
        ({"conditions": ["u(rim) = 0 where y < 0"]}, "boundary rim near x=.* needs 1 and has 0"),
        ({"conditions": ["u(rim) = 0", "u_n(rim) = 0 where y < 0"]}, "needs 1 and has 2"),
        ({"conditions": ["u(rim) = 0", "u_n(rim) = 0 where y > 5"]}, "no part of the boundary is there"),
        ({"conditions": ["u_n(rim) = 0.5"]}, r"level of u is free.*integral\(u\) = 0"),
        ({"conditions": ["u(rim) = 0", "u(x=0, y=0) = 1"]}, "can only fix a level"),
        ({"conditions": ["u_n(rim) = 0.5", "u(x=0.9, y=0.9) = 1"]}, "outside the shape"),
        ({"conditions": ["u_n(rim) = 0.5", "integral(u^2) = 1"]}, "only integral"),
        ({"equations": ["u_x + u_y = 1"]}, "pure transport"),
        ({"equations": ["u_xx + u_yy = n_x"]}, "normal exists only on the boundary"),
        ({"equations": ["(where(x < y, 1, 2)*u_x)_x + where(x < y, 1, 2)*u_yy = 1"]}, "flux is not clear"),
        (LAYERS | {"conditions": ["u(x=-1) = u(x=1)", "u(y=-1) = 0", "u(y=1) = 0"]}, "join the fluxes too"),
        ({"quantities": {"edge": "u(rim)"}}, "named boundary"),
        ({"quantities": {"slope": "u_n"}}, "normal exists only on the boundary"),
    ],
)
def test_a_faulty_problem(changes, message):
    with pytest.raises(UcdeError, match=message):
        ucde.train(DISC | changes)


@pytest.mark.parametrize("setting", [{"network": "mlp"}, {"method": "flipout"}, {"optimizer": "adam"}])
def test_what_only_patches_can_do(setting):
    with pytest.raises(UcdeError, match=f"{next(iter(setting))}: a PDE with a shape"):
        ucde.train(DISC, **setting)
