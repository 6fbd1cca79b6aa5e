import pytest

from thingwatch.core.errors import InputError
from thingwatch.core.source import open_source, walk


@pytest.fixture
def image(tmp_path):
    (tmp_path / "host-file").write_text("the host's")
    (tmp_path / "image" / "bin").mkdir(parents=True)
    (tmp_path / "image" / "bin" / "busybox").write_text("the image's")
    return tmp_path / "image"


@pytest.mark.parametrize("target", ["{host}/host-file", "../host-file", "{host}", "/no/such/file"])
def test_a_link_out_of_the_folder_is_not_opened(image, target):
    (image / "link").symlink_to(target.format(host=image.parent))
    (image / "to-link").symlink_to("link")
    _, *links = walk([image], stay_inside=True)
    assert links == [str(image / "link"), str(image / "to-link")]
    for link in links:
        with pytest.raises(InputError, match="leaves the scanned folder"):
            open_source(link)


def test_an_absolute_link_means_the_images_own_file(image):
    (image / "bin" / "ls").symlink_to("/bin/busybox")
    assert list(walk([image], stay_inside=True)) == [str(image / "bin" / "busybox")]


def test_links_inside_and_links_that_the_user_names_are_followed(image):
    (image / "sh").symlink_to("bin/busybox")
    (named := image.parent / "named").symlink_to("host-file")
    contents = []
    for name in walk([image, named], stay_inside=True):
        with open_source(name) as source:
            contents.append(source.read())
    assert contents == [b"the image's", b"the image's", b"the host's"]
