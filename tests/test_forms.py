"""Changes that reach the server together must all be kept."""

import json
from pathlib import Path

from streamlit.testing.v1 import AppTest

import convlab


def opened(page, **params):
    path = str(Path(__file__).parents[1] / f"pages/{page}.py")
    script = f"import runpy, app\nrunpy.run_path({path!r})\napp.update_counter()"
    app = AppTest.from_string(script, default_timeout=60)
    app.query_params.update(params)
    return app.run()


def held(app, page, name):
    assert not app.run().exception
    return app.session_state[f"state.{page}"][name]


def test_two_changes_in_the_sweep_form():
    app = opened("sweep", sweep="op = conv; size = 9; kernel = 3", edit="form")
    app.text_input(key="sweep.form.stride").set_value("2")
    app.text_input(key="sweep.form.kernel").set_value("4")
    (row,) = convlab.cases(held(app, "sweep", "sweep"))
    assert (row.case.stride, row.case.kernel) == ((2,), (4,))


def test_three_changes_in_the_case_form():
    app = opened("explore", sweep="op = conv; size = (9, 9); kernel = 3")
    app.number_input(key="explore.case.size.0.2").set_value(10)
    app.number_input(key="explore.case.size.1.2").set_value(11)
    app.number_input(key="explore.case.batch").set_value(2)
    (row,) = convlab.cases(held(app, "explore", "sweep"))
    assert row.case.input_shape == (2, 1, 10, 11)


def test_a_value_that_the_server_has_replaced_is_not_taken_for_an_edit():
    app = opened("explore", sweep=(case := "op = conv; size = (9, 9); kernel = 3"))
    app.number_input(key="explore.case.batch").set_value(2)
    # What a browser sends if it has not yet had the answer to the first change.
    late = app._tree.get_widget_states()
    app.run()._run(late)
    assert "batch = 2" in held(app, "explore", "sweep")
    app.text_area(key="explore.sweep").set_value(case)
    assert held(app, "explore", "sweep") == case


def test_two_controls_of_a_lesson():
    app = opened("notebook", lesson="output-size")
    app.select_slider(key="notebook.control.2.kernel").set_value("2")
    app.select_slider(key="notebook.control.2.stride").set_value("3")
    assert json.loads(held(app, "notebook", "changes")) == {"2.kernel": "2", "2.stride": "3"}
