import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { readFileSync, renameSync } from 'node:fs'
import { writeFile } from 'node:fs/promises'
import { describe, test } from 'node:test'

import { TempFolder } from '../../build/common/temp-folder.js'
import { mapSettled } from '../../build/common/tasks.js'
import { adaptLogger } from '../../build/monitor/logger.js'
import { Journal } from '../../build/table/formats/plain/journal.js'
import { Lease } from '../../build/store/lease.js'
import { openStore } from '../../build/store/open.js'
import { cleanEnv, memoryLogger, tempFile, tempFolder } from '../support/cli.js'
import { IS_LONG } from '../support/effort.js'
import { PLACES } from '../support/places.js'

Object.assign(process.env, cleanEnv())
const temp = await TempFolder.create()
const done = () => new Map([['done', true]])
const joined = state => ({ state, changes: done(), publish: [], replaces: [], remove: [] })
const writing = (content, streamed) => ({ write: path => writeFile(path, content), streamed })

for (const [name, open] of Object.entries(PLACES)) {
  const opened = async () => {
    const place = await open()
    Object.assign(process.env, place.env)
    const { store, root } = await openStore(place.url, {}, temp, adaptLogger(memoryLogger()))
    const journal = async (folder = root, via = store) => {
      const lease = new Lease(via, adaptLogger(memoryLogger()))
      return Object.assign(await Journal.open(via, lease, folder, () => true), { lease })
    }
    return {
      place,
      store,
      root,
      journal,
      data: async () => (await place.files()).filter(file => !file.includes('_export/')),
    }
  }

  describe(`the ${name} store`, () => {
    test('puts, reads, fetches and removes', async () => {
      const { store, root } = await opened()
      const key = `${root}/a b/ø'%2F+.bin`
      assert.deepEqual(
        [await store.read(key), await store.stat(key), await store.fetch(key, temp.path())],
        [undefined, undefined, false],
      )
      await store.put(key, Buffer.from('old'))
      await store.put(key, Buffer.from('abcdef'))
      const path = temp.path()
      assert.ok(await store.fetch(key, path))
      assert.deepEqual(
        [
          readFileSync(path, 'utf8'),
          String(await store.read(key, { start: 1, end: 3 })),
          (await store.stat(key)).bytes,
        ],
        ['abcdef', 'bc', 6],
      )
      await store.remove(key)
      await store.remove(key)
      assert.deepEqual(await store.list(root, 'deep'), [])
    })

    test('lists past one page, in order', async () => {
      const { store, root } = await opened()
      const keys = Array.from({ length: 1100 }, (_, index) => `${root}/d/${1000 + index}`)
      await mapSettled([...keys, `${root}/top`, `${root}/dd/x`], 16, key => store.put(key, Buffer.from('x')))
      assert.deepEqual(
        (await store.list(`${root}/d`, 'deep')).map(({ key, bytes }) => ({ key, bytes })),
        keys.map(key => ({ key, bytes: 1 })),
      )
      assert.deepEqual(await store.list(root, 'shallow'), [await store.stat(`${root}/top`)])
    })

    test('lets one of many creators win', async () => {
      const { store, root } = await opened()
      const wins = await Promise.all([0, 1, 2, 3, 4].map(index => store.create(`${root}/record`, Buffer.from([index]))))
      assert.equal(wins.filter(Boolean).length, 1)
      assert.deepEqual([...(await store.read(`${root}/record`))], [wins.indexOf(true)])
    })

    test('hides a staged file until it is published, which can be repeated', async () => {
      const { store, root } = await opened()
      const large = randomBytes(20 << 20)
      for (const [content, bytes] of [
        [writing(large, true), large],
        [writing(large.subarray(1)), large.subarray(1)],
        [{ ...writing(large.subarray(2)), holdBytes: Infinity }, large.subarray(2)],
        [{ ...writing('held'), holdBytes: Infinity }, Buffer.from('held')],
        [{ file: tempFile('small') }, Buffer.from('small')],
      ]) {
        const before = await store.list(root, 'deep')
        const staged = await store.stage(`${root}/sub/file`, content, root)
        assert.deepEqual([await store.list(root, 'deep'), staged.bytes], [before, bytes.length])
        assert.deepEqual([await store.publish([staged]), await store.publish([staged])], [[], []])
        assert.ok((await store.read(`${root}/sub/file`)).equals(bytes))
      }
    })

    test('leaves nothing of a failed, discarded or abandoned file', async () => {
      const { place, store, root } = await opened()
      const failing = async path => {
        await writeFile(path, randomBytes(20 << 20))
        throw new Error('broken')
      }
      await assert.rejects(store.stage(`${root}/a`, { write: failing, streamed: true }, root), /broken/)
      const discarded = await store.stage(`${root}/b`, writing('b'), root)
      await store.discard(discarded)
      assert.deepEqual([await place.staged(), await store.publish([discarded])], [[], [discarded]])
      await store.stage(`${root}/c`, writing('c'), root)
      await store.discardLeftovers(root, () => false, false)
      assert.equal((await place.staged()).length, 1)
      await store.discardLeftovers(root, () => true, true)
      assert.deepEqual([await place.staged(), await place.files()], [[], []])
    })

    test("a writer's cleanup does not break a put beside it", async () => {
      const { store, root } = await opened()
      for (let round = 0; round < 5; round++) {
        const putting = store.put(`${root}/beat`, Buffer.from(`${round}`))
        await Promise.all([putting, store.discardLeftovers(root, () => true, true)])
        assert.equal(String(await store.read(`${root}/beat`)), `${round}`)
      }
    })

    test('does the same for each of many small files, none of which can come back once it is removed', async () => {
      const { place, store, root } = await opened()
      const stage = (name, count) =>
        mapSettled(Array(count).keys(), 8, n => store.stage(`${root}/${name}/${n}`, writing(`${n}`), `${root}/_export`))
      const [discarded, ...files] = (await stage('a', 300)).reverse()
      assert.deepEqual(await store.list(root, 'deep'), [])
      await store.discard(discarded)
      assert.deepEqual([await store.publish([discarded, ...files]), await store.publish(files)], [[discarded], []])
      assert.equal(String(await store.read(`${root}/a/298`)), '298')
      await store.remove(files[0].key)
      assert.deepEqual(await store.publish([files[0]]), [files[0]])
      const abandoned = await stage('b', 40)
      await store.discardLeftovers(`${root}/_export`, () => true, true)
      assert.deepEqual(await store.publish(abandoned), abandoned)
      assert.deepEqual([await place.staged(), (await place.files()).length], [[], 298])
    })

    test('keeps a journal whose records do not pile up', async () => {
      const { place, journal } = await opened()
      const first = await journal()
      for (let index = 0; index < 130; index++) await first.commit({ changes: new Map([[`key ${index}`, index]]) })
      await first.lease.release()
      assert.ok((await place.files()).length <= 4)
      assert.deepEqual(
        [...(await journal()).entries('key ')].map(([, value]) => value).sort((a, b) => a - b),
        Array.from({ length: 130 }, (_, index) => index),
      )
    })

    test('commits all or nothing, wherever the writer stops', async () => {
      for (let steps = 0, finished = false; !finished; steps++) {
        const { place, store, root, journal, data } = await opened()
        let left = Infinity
        const dying = new Proxy(store, {
          get:
            (target, method) =>
            (...args) =>
              ['create', 'publish', 'remove'].includes(method) && left-- <= 0
                ? Promise.reject(new Error('stopped'))
                : target[method](...args),
        })
        await store.put(`${root}/a/old`, Buffer.from('old'))
        const home = await journal(`${root}/a`, dying)
        const other = await Journal.open(dying, home.lease, `${root}/b`, () => true)
        const files = [
          await store.stage(`${root}/a/new`, writing('1'), `${root}/a/_export`),
          await store.stage(`${root}/b/new`, writing('2'), `${root}/b/_export`),
        ]
        left = steps
        finished = await home
          .commit({ changes: done(), publish: [files], remove: [`${root}/a/old`] }, [joined(other)])
          .then(
            () => true,
            () => false,
          )
        left = Infinity
        await home.lease.release()
        // opening the other folder is enough to finish the commit
        await (await journal(`${root}/b`)).lease.release()
        assert.deepEqual(await data(), steps === 0 ? ['a/old'] : ['a/new', 'b/new'])
        for (const folder of ['a', 'b']) {
          const reopened = await journal(`${root}/${folder}`)
          assert.equal(reopened.get('done'), steps === 0 ? undefined : true)
          await reopened.lease.release()
        }
        assert.deepEqual(await place.staged(), [])
      }
    })

    test('does not take an old file of the same size for a lost one', async () => {
      const { place, store, root } = await opened()
      await store.publish([await store.stage(`${root}/a`, writing('old'), root)])
      const staged = await store.stage(`${root}/a`, writing('new'), root)
      await place.expire()
      assert.deepEqual(await store.publish([staged]), [staged])
    })

    test('commits all or nothing when staged files expire, also while that is repaired', async () => {
      const names = ['a/first', 'a/gone', 'a/new', 'b/new', 'b/ø +%41']
      const before = ['old', 'old', undefined, undefined, 'old']
      const after = ['new', undefined, 'new', 'new', 'new']
      const outcomes = new Set()
      // each step takes hundreds of requests on S3, where only the long tests take them all
      const stride = name === 's3' && !IS_LONG ? 3 : 1
      for (let steps = 0, finished = false; !finished; steps += stride) {
        const { place, store, root, journal, data } = await opened()
        const keys = names.map(each => `${root}/${each}`)
        let left = Infinity
        const dying = new Proxy(store, {
          get:
            (target, method) =>
            (...args) =>
              ['create', 'publish', 'remove', 'copy'].includes(method) && left-- <= 0
                ? Promise.reject(new Error('stopped'))
                : target[method](...args),
        })
        for (const [index, text] of before.entries()) if (text) await store.put(keys[index], Buffer.from(text))
        const home = await journal(`${root}/a`, dying)
        const other = await Journal.open(dying, home.lease, `${root}/b`, () => true)
        await home.commit({ changes: new Map([['done', false]]) })
        const publish = []
        for (const index of [0, 4, 2, 3])
          publish.push([await store.stage(keys[index], writing('new'), `${root}/a/_export`)])
        left = steps
        const work = { publish, replaces: [keys[0], keys[4]], remove: [keys[1]] }
        finished = await home.commit({ changes: done(), ...work }, [joined(other)]).then(
          () => true,
          () => false,
        )
        left = Infinity
        await home.lease.release()
        // each attempt to repair it gets one step further, and its own files expire too
        for (let allowed = 0, isOpen = false; !isOpen; allowed++) {
          await place.expire()
          const lease = new Lease(store, adaptLogger(memoryLogger()))
          left = allowed
          isOpen = await Journal.open(dying, lease, `${root}/b`, () => true).then(
            () => true,
            error => assert.equal(error.message, 'stopped'),
          )
          await lease.release()
        }
        const texts = await mapSettled(keys, 5, async key => (await store.read(key))?.toString())
        const states = await mapSettled(['a', 'b'], 1, async folder => {
          const reopened = await journal(`${root}/${folder}`)
          await reopened.lease.release()
          return reopened.get('done')
        })
        assert.deepEqual([texts, states], states[0] ? [after, [true, true]] : [before, [false, undefined]])
        assert.equal((await data()).length, texts.filter(Boolean).length)
        assert.deepEqual(
          [await place.staged(), (await place.files()).filter(file => file.endsWith('.spare'))],
          [[], []],
        )
        outcomes.add(states[0])
      }
      assert.equal(outcomes.size, 2)
    })

    test('undoes nothing once old files have been removed', async () => {
      const { store, root, journal, data } = await opened()
      await store.put(`${root}/old`, Buffer.from('old'))
      const writer = await journal()
      const files = await mapSettled(['a', 'b'], 1, each => store.stage(`${root}/${each}`, writing(each), root))
      const { create } = Object.getPrototypeOf(store)
      let left = 1
      store.create = (...args) => (left-- === 0 ? Promise.reject(new Error('stopped')) : create.apply(store, args))
      await assert.rejects(writer.commit({ changes: done(), publish: [files], remove: [`${root}/old`] }), /stopped/)
      await writer.lease.release()
      await store.remove(`${root}/a`)
      const failure = await journal().catch(error => error)
      assert.match(failure.message, /was committed but has disappeared/)
      assert.deepEqual(await data(), ['b'])
    })

    test('bars a writer whose number has become free again', async () => {
      const { store, root, journal, data } = await opened()
      const sleeper = await journal()
      await sleeper.lease.release()
      const successor = await journal()
      await successor.commit({ changes: new Map([['a', 1]]) })
      await assert.rejects(
        sleeper.commit({
          changes: done(),
          publish: [[await store.stage(`${root}/late`, writing('x'), `${sleeper.records.folder}/_export`)]],
        }),
        /has taken over/,
      )
      await successor.lease.release()
      assert.deepEqual([(await journal()).get('a'), await data()], [1, []])
    })
  })
}

test('a listing of a disk has the successor of a record that goes meanwhile', async () => {
  const { store, root } = await openStore(tempFolder(), {}, temp)
  const record = number => `${root}/_export/00000000000${number}.json`
  await store.put(record(1), Buffer.from('{}'))
  const listing = store.list(`${root}/_export`, 'shallow')
  // another thread reads the names while this one is held up
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50)
  renameSync(record(1), record(2))
  assert.deepEqual(
    (await listing).map(({ key }) => key),
    [record(2)],
  )
})
