"""Every kind of figure: what draws it, and its caption."""

TASK_GRAPHS = "task-graphs"

# The module in mkscale.report, its function, and what that takes before the results.
DRAWERS = {
    "structures": ("samples", "structures"),
    "speedup-workers": ("speedup", "speedup_against", "workers"),
    "speedup-chunks": ("speedup", "speedup_against", "chunks"),
    "speedup-gpus": ("speedup", "speedup_by_gpu", "gpus"),
    "speedup-sharing": ("speedup", "speedup_by_gpu", "workers"),
    "strong-scaling": ("scaling", "scaling", "strong"),
    "weak-scaling": ("scaling", "scaling", "weak"),
    "model": ("forecast", "model_over_measurements"),
    "chunks-per-worker": ("chunks", "time_against_ratio"),
    "memory-chunks": ("chunks", "memory_against_chunks"),
    "accuracy-chunks": ("chunks", "accuracy_against_chunks"),
    "time-grid": ("chunks", "time_grid"),
    "layouts": ("engines", "stored_against_rechunked"),
    "devices": ("engines", "cpu_against_gpu"),
    "engines": ("engines", "engine_against_engine"),
    "params": ("params", "cost_against_params"),
    "trade-offs": ("trade_offs", "error_against_time"),
    "shapes": ("shapes", "cost_against_shape"),
    "lost-time": ("lost_time", "lost_time"),
    "copying": ("copying", "copying_against_computing"),
    "scores": ("samples", "scores"),
    "parity": ("samples", "parity"),
}
_CAPTIONS = {
    "structures": "Sections through samples of the dataset.",
    "speedup-workers": "How much faster more workers made the same work, beside the ideal.",
    "speedup-chunks": "How the number of chunks changed the speed, on the same workers.",
    "speedup-gpus": "How much faster more GPUs made the same work.",
    "speedup-sharing": "Whether several workers on one GPU helped.",
    "strong-scaling": "Time and efficiency as more cores share the same work.",
    "weak-scaling": "Time and efficiency as the work grows with the cores.",
    "model": "The scaling model behind the advice, over the measurements.",
    "chunks-per-worker": "How many chunks for each worker were fastest.",
    "memory-chunks": "The peak memory of all processes, against the number of chunks.",
    "accuracy-chunks": "Whether the number of chunks changed the answer.",
    "time-grid": "The median time of each combination of chunks and workers.",
    "layouts": "The cost of rechunking inside the run, against reading a rechunked copy.",
    "devices": "CPU cells against GPU cells with the same settings.",
    "engines": "The engines' time, memory and accuracy, on equal settings.",
    "params": "What each param did to the time, the memory and the error.",
    "trade-offs": "Error against time. No cell beats a ringed one in both.",
    "shapes": "What a voxel cost on each dataset's grid, with the same settings.",
    "lost-time": "What the workers' threads did in a traced run, and the main cause of any loss.",
    "copying": "The time that GPU workers spent copying and computing.",
    "scores": "The held-out samples on the first principal components.",
    "parity": "Predictions for the held-out samples, against their true values.",
    TASK_GRAPHS: "The tasks of a fit, for 1 and for 20 chunks.",
}


def caption_of(figure: str) -> str:
    return _CAPTIONS[figure.partition("_")[0]]
