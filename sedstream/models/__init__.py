"""The networks, written once, in torch."""

from sedstream.architecture import Architecture, Crnn
from sedstream.models.blstm import BlstmNetwork
from sedstream.models.crnn import CrnnNetwork
from sedstream.models.network import Network


def build_network(architecture: Architecture, classes: int) -> Network:
    if isinstance(architecture, Crnn):
        return CrnnNetwork(architecture, classes)
    return BlstmNetwork(architecture, classes)
