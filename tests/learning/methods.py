"""A researcher's own methods, which thingwatch knows nothing of."""

from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

neighbours = KNeighborsClassifier(3)
by_name = make_pipeline(
    make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["proto"])),
    LogisticRegression(),
)


def perceptron(inputs, classes, hidden=16):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, classes))


def flat_images(shape, classes):
    channels, height, width = shape
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * height * width, classes))


def one_class_short(inputs, classes):
    return nn.Linear(inputs, classes - 1)
