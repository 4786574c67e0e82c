"""Further columns of a result, which are measured while a batch is still on the device.

>>> import nabviz
>>> from nabviz import measurements as m
>>> settings = nabviz.Settings(measurements={"rise_time": m.RiseTime(0.1, 0.9)})
>>> result = nabviz.process(nabviz.simulate("source", 20, length=2500), settings)
>>> result.rise_time.units
'samples'

docs/measurements.md has the definitions, and says how to write a function of your own.
"""

# This is the listing. Settings files and the tuner's menu find a built-in measurement here.
from nabviz.measurements.charge import Charge
from nabviz.measurements.crossing import Crossing
from nabviz.measurements.current import Current
from nabviz.measurements.height import Height
from nabviz.measurements.rise_time import RiseTime
from nabviz.measurements.template_fit import TemplateFit
from nabviz.measurements.trapezoid import Trapezoid

__all__ = ["Charge", "Crossing", "Current", "Height", "RiseTime", "TemplateFit", "Trapezoid"]
