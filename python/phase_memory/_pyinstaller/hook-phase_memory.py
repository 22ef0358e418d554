"""What PyInstaller cannot find by reading imports: data files, and modules loaded by name."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

# A program that uses these imports them itself. Collecting them would pull in whole frameworks.
_OPTIONAL = ("phase_memory.integrations", "phase_memory.testing", "phase_memory._pyinstaller")

datas = collect_data_files("phase_memory")
hiddenimports = collect_submodules("phase_memory", lambda name: not name.startswith(_OPTIONAL))
