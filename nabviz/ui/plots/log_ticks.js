// Chooses round numbers for a log axis at any zoom. Over less than two decades, Bokeh spaces its
// ticks linearly, so they crowd at the top. This file is the body of a CustomJSTicker.
const { start, end } = cb_data;
if (!(start > 0 && end > start && end < Infinity)) return [];
const ticks = [];
if (end > 3 * start) {
  const steps = end > 500 * start ? [1] : end > 8 * start ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const stride = Math.ceil(Math.log10(end / start) / 7);
  const first = stride * Math.floor(Math.log10(start) / stride);
  for (let decade = first; decade <= Math.log10(end); decade += stride) {
    ticks.push(...steps.map((step) => Number(`${step}e${decade}`)));
  }
} else {
  const unit = 10 ** Math.floor(Math.log10((end - start) / 6));
  const step = unit * [1, 2, 5, 10].find((each) => 6 * each * unit >= end - start);
  for (let k = 0; k <= 6; k++) ticks.push((Math.ceil(start / step) + k) * step);
}
return ticks.filter((tick) => start <= tick && tick <= end);
