"""Formats that nabviz knows by their first bytes but does not read, with what does read them."""

import re

_THEN = "and give the array to nabviz.open"
_KNOWN = {
    rb"\xff\xfe([\t-~]\0){4}|\xfe\xff(\0[\t-~]){4}": "UTF-16 text; save it as UTF-8",
    rb"\x1f\x8b\x08[\0\x08]|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed; unpack it first",
    rb"PK\x03\x04(?!.*\.npy)": "a ZIP archive or a workbook; unpack it, or save it as CSV",
    rb"\x80[\x04\x05]\x95.{4}\0{4}": "a pickle, which is never loaded; use numpy.save",
    rb"MATLAB 5": f"a MATLAB file; read it with scipy.io.loadmat, {_THEN}",
    rb".{0,40}WAVEDESC\0": (
        f"a LeCroy binary (.trc); read it with the package lecroyparser, {_THEN}"
    ),
    rb".{0,2}:?WFM#00": (
        f"a Tektronix binary (.wfm); read it with the package tm_data_types, {_THEN}"
    ),
    rb":WFMP(RE)?:|:WFMO(UTPRE)?:": (
        f"a Tektronix binary (.isf); read it with the package isfreader, {_THEN}"
    ),
    rb"AG(01|03|10).{0,12}\0\0": (
        f"a Keysight or Agilent binary (.bin); read it with the package wavebin, {_THEN}"
    ),
    rb"RG0[13].{0,12}\0\0": f"a Rigol binary (.bin); read it with the package wavebin, {_THEN}",
    rb"TDS[mh].{0,3}\0": f"a LabVIEW TDMS file; read it with the package npTDMS, {_THEN}",
    rb".{0,8}FlashCamV|\xff\x35\x65\xc4": (
        f"a FlashCam file (.fcio); read it with the package fcio, {_THEN}"
    ),
    rb"EHDR.{4}.\x07": (
        f"a DRS4 file with no header of cell widths; read it with numpy.fromfile, {_THEN}"
    ),
    rb"RIFF.{4}WAVE": f"a WAV file; read it with scipy.io.wavfile.read, {_THEN}",
    rb"PAR1\x15": f"a Parquet file; read it with pandas.read_parquet, {_THEN}",
    rb"\x89PNG\r\n|\xff\xd8\xff[\xe0\xe1]..(JFIF|Exif)|%PDF-": "a picture, and has no samples",
}


def refuse_known(start: bytes) -> None:
    """Raise ValueError for such a file, whose header `length=` would otherwise read as samples."""
    for pattern, what in _KNOWN.items():
        if re.match(pattern, start, re.DOTALL):
            raise ValueError(f"it is {what}")
