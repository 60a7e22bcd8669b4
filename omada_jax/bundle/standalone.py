"""A bundle's predict.py: copies of the modules that we predict with, joined into one file.

So these modules may import only one another, by `from ... import NAME`, besides NumPy, Pillow and
ONNX Runtime. And no two of them may give one name to different things. A test checks both.
"""

import ast
import importlib.resources

# Each comes after those that it imports.
MODULES = (
    *("errors", "storage/formats", "storage/edits", "storage/bundles", "storage/csv_text"),
    *("data/limits", "data/images/depth", "data/images/pictures", "data/images/preprocessing"),
    *("data/sources/image_files", "evaluation/pooling", "evaluation/grouped_rows"),
    *("decision/promises", "decision/drift", "decision/rule", "decision/rule_file"),
    *("decision/answer_table", "serving/onnx_model", "serving/script"),
)
_START = '''"""Labels photos with the bundle in this folder, and says which a person should review.

    pip install onnxruntime numpy pillow     # and pillow-heif, for HEIC photos
    python predict.py PHOTOS... --out answers.csv

It needs Python 3.11 or newer. In your own program, with this folder on its path:

    from predict import OnnxModel, read_image
    model = OnnxModel(Path("bundle"))
    answers = model.decide(read_image("photo.jpg", model.preprocessing)[None])

Each part below is a copy of a module of omada-jax. The last two are the ones to read first.
"""

from __future__ import annotations
'''
_END = """

if __name__ == "__main__":
    sys.exit(main(Path(__file__).resolve().parent))
"""


def script() -> str:
    parts = (
        f"\n\n# ---- omada_jax/{name}.py ----\n{_without_our_imports(name)}" for name in MODULES
    )
    return _START + "".join(parts) + _END


def _without_our_imports(module: str) -> str:
    source = (importlib.resources.files("omada_jax") / f"{module}.py").read_text(encoding="utf-8")
    lines = source.splitlines(keepends=True)
    for node in reversed(ast.parse(source).body):
        start = ast.unparse(node)
        if start.startswith(("from omada_jax", "from __future__", "__getattr__ = former_names")):
            del lines[node.lineno - 1 : node.end_lineno]
    return "".join(lines)
