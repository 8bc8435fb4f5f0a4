// The files of this tab's photos. They stay on the device, so that a reload loses none.

const STORE = "photos";
const DAY = 24 * 3600 * 1000;
const inMemory = new Map(); // Where the browser stores nothing, they last until a reload.

const settled = request => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

const opening = indexedDB.open("fvlc");
opening.onupgradeneeded = () => opening.result.createObjectStore(STORE, { keyPath: "id" });
const database = settled(opening).catch(() => null);

async function inStore(ask) {
  try {
    return await settled(ask((await database).transaction(STORE, "readwrite").objectStore(STORE)));
  } catch {
    return undefined;
  }
}

export function keep(id, file) {
  inMemory.set(id, file);
  return inStore(store => store.put({ id, file, kept: Date.now() }));
}

export const read = async id => (await inStore(store => store.get(id)))?.file ?? inMemory.get(id);

export function forget(id) {
  inMemory.delete(id);
  inStore(store => store.delete(id));
}

// A tab that is closed cannot clear up after itself.
export async function forgetOld(own) {
  for (const { id, kept } of (await inStore(store => store.getAll())) ?? []) {
    if (kept < Date.now() - DAY && !own.includes(id)) forget(id);
  }
}
