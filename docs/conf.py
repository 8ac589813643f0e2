"""Sphinx settings."""

from sphinx_gallery.sorting import ExplicitOrder

import skordinal

project = "skordinal"
copyright = "2026, the skordinal developers"
release = skordinal.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
# The order of the gallery is an object, which Sphinx cannot cache.
suppress_warnings = ["config.cache"]
templates_path = ["_templates"]
autodoc_typehints = "none"
numpydoc_show_class_members = False
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = "skordinal"
html_show_sourcelink = False
html_theme_options = {"secondary_sidebar_items": {"guide/*": ["page-toc"]}}
html_sidebars = {"index": [], "compatibility": []}

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"\.py$",
    "download_all_examples": False,
    "write_computation_times": False,
    "within_subsection_order": ExplicitOrder(
        [
            "quickstart.py",
            "plot_imbalanced.py",
            "plot_regression.py",
            "*",
            "dask_arrays.py",
        ]
    ),
}
