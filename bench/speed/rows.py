"""The names of rows that both the measurements and the tables know."""

OURS = ("ours", "ours bfloat16")
ESCNN = ("escnn", "escnn compile", "escnn export")  # its forms in float32
RUNTIMES = ("ONNX Runtime", "OpenVINO")
PLAIN = ("plain CNN", "plain CNN bfloat16")
PEERS = (*ESCNN, "escnn bfloat16", *RUNTIMES, *PLAIN)
AUGERINO = "Augerino"
COPIES = (2, 4, 8, 16, 31)  # of Augerino and Lila, as in table 9 of the SANAIN paper
SHARES = (
    *("matrix products", "stencils and transforms", "reading and writing tiles"),
    *("other kernels", "torch's ops", "Python and the system", "waiting"),
)
