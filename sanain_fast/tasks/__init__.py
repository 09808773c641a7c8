"""What a model is trained to do. This file must load without torch."""

# The values of `--task`, each with its `Task` class. The first for some targets is their default.
TASKS = {
    "classify": "sanain_fast.tasks.classify:Classify",
    "multilabel": "sanain_fast.tasks.multilabel:Multilabel",
    "regress": "sanain_fast.tasks.regress:Regress",
    "segment": "sanain_fast.tasks.segment:Segment",
    "objects": "sanain_fast.tasks.objects:Objects",
}
