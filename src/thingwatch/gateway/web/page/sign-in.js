// A browser sends no server the part of a link after "#", so it is kept here while one signs in.

document.forms[0].addEventListener("submit", () => {
  if (location.hash.startsWith("#/")) sessionStorage.setItem("wanted", location.hash);
});
