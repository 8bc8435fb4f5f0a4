// Takes photos from the device's files or its camera, with or without a connection.
const { take, tell } = await import(`${location.origin}/scripts/tab.js`);

function takeFrom(input, data) {
  if (input.files.length) take([...input.files], data);
  input.value = "";
}

async function openCamera(dialog, data) {
  // Browsers show live video only over HTTPS or on localhost. A phone has a camera app of its own.
  if (!navigator.mediaDevices) {
    const input = Object.assign(document.createElement("input"), { type: "file", accept: "image/*", capture: "environment" });
    input.onchange = () => takeFrom(input, data);
    return input.click();
  }
  const [video, status, shoot, close] = dialog.children;
  const stop = () => video.srcObject?.getTracks().forEach(track => track.stop());
  close.onclick = () => dialog.close();
  dialog.onclose = stop;
  shoot.disabled = true;
  shoot.onclick = () => {
    const canvas = Object.assign(document.createElement("canvas"), { width: video.videoWidth, height: video.videoHeight });
    canvas.getContext("2d").drawImage(video, 0, 0);
    canvas.toBlob(blob => take([new File([blob], "camera.jpg")], data), "image/jpeg", 0.95);
    dialog.close();
  };
  video.onplaying = () => (shoot.disabled = false);
  status.textContent = "";
  dialog.showModal();
  try {
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    if (!dialog.open) stop();
  } catch {
    status.textContent = "There is no camera here, or this page may not use it.";
  }
}

function thumbnail({ id, name, url }) {
  const button = Object.assign(document.createElement("button"), { ariaLabel: `Remove ${name}`, title: `Remove ${name}` });
  button.style.backgroundImage = `url(${url})`;
  button.onclick = () => {
    button.remove();
    tell("removed", { id });
  };
  return button;
}

export default function ({ parentElement, data }) {
  const find = selector => parentElement.querySelector(selector);
  Object.assign(find("input"), { ariaLabel: data.label, onchange: ({ target }) => takeFrom(target, data) });
  takeFrom(find("input"), data); // Any that were picked while this script was loading.
  find(".camera").onclick = () => openCamera(find("dialog"), data);
  find(".held").replaceChildren(...data.held.map(thumbnail));
}
