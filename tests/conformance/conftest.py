def pytest_addoption(parser):
    help = "run all of ONNX's node tests and light models, and not a sample"
    parser.addoption("--full", action="store_true", help=help)
