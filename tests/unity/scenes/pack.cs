// Three wolves in a SimpleMultiAgentGroup hunt a deer, which runs from the nearest of them. It takes two to catch it.
// The catch pays the group 1, and a whole episode's time costs it 0.5. Nobody has a reward of their own.
// No default of the trainer is tuned on this game. Flags: --areas N (6), --random.
using System.Collections.Generic;
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

public class WolfAgent : Agent
{
    static readonly bool AtRandom = Player.Flag("--random");
    const float Speed = 5;

    public PackArea area;

    void ObservePlace(VectorSensor sensor, Vector3 place)
    {
        sensor.AddObservation((place.x - transform.position.x) / PackArea.HalfField);
        sensor.AddObservation((place.z - transform.position.z) / PackArea.HalfField);
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        ObservePlace(sensor, Vector3.zero);
        ObservePlace(sensor, area.deer);
        foreach (var mate in area.wolves.Where(wolf => wolf != this)) ObservePlace(sensor, mate.transform.position);
    }

    // Each branch moves along one axis: 0 backwards, 1 not at all, and 2 forwards.
    public override void OnActionReceived(ActionBuffers actions)
    {
        var move = new Vector3(actions.DiscreteActions[0] - 1, 0, actions.DiscreteActions[1] - 1);
        transform.position = PackArea.Fenced(transform.position + move * (Speed * Time.fixedDeltaTime));
    }

    static int Towards(float offset) => AtRandom ? Random.Range(0, 3) : offset > 0.3f ? 2 : offset < -0.3f ? 0 : 1;

    // Run straight at the deer.
    public override void Heuristic(in ActionBuffers actionsOut)
    {
        var way = area.deer - transform.position;
        var discrete = actionsOut.DiscreteActions;
        discrete[0] = Towards(way.x);
        discrete[1] = Towards(way.z);
    }
}

public class PackArea : MonoBehaviour
{
    public const float HalfField = 6;
    const float Reach = 1.5f, DeerSpeed = 2, Wariness = 4, TimeCost = 0.5f;
    const int Ticks = 750;

    public List<WolfAgent> wolves = new List<WolfAgent>();
    public Vector3 deer;
    SimpleMultiAgentGroup group;
    int timer;

    public static Vector3 Fenced(Vector3 place) => new Vector3(Mathf.Clamp(place.x, -HalfField, HalfField), 0, Mathf.Clamp(place.z, -HalfField, HalfField));

    static Vector3 Somewhere() => new Vector3(Random.Range(-HalfField, HalfField), 0, Random.Range(-HalfField, HalfField));

    void Start()
    {
        group = new SimpleMultiAgentGroup();
        foreach (var wolf in wolves) group.RegisterAgent(wolf);
        ResetScene();
    }

    void FixedUpdate()
    {
        var offsets = wolves.Select(wolf => deer - wolf.transform.position).OrderBy(offset => offset.magnitude).ToList();
        if (offsets[0].magnitude < Wariness) deer = Fenced(deer + offsets[0].normalized * (DeerSpeed * Time.fixedDeltaTime));
        group.AddGroupReward(-TimeCost / Ticks);
        var isCaught = offsets[1].magnitude < Reach;
        if (++timer < Ticks && !isCaught) return;

        var prize = isCaught ? 1 : 0;
        group.AddGroupReward(prize);
        foreach (var wolf in wolves) Score.Record(wolf, isCaught ? "caught" : "limit", prize - TimeCost * timer / Ticks);
        if (isCaught) group.EndGroupEpisode();
        else group.GroupEpisodeInterrupted();
        ResetScene();
    }

    void ResetScene()
    {
        timer = 0;
        deer = Somewhere();
        foreach (var wolf in wolves)
        {
            do wolf.transform.position = Somewhere();
            while (Vector3.Distance(wolf.transform.position, deer) < Wariness);
        }
    }
}

static class Scene
{
    public static void Build()
    {
        for (var i = 0; i < Player.Option("--areas", 6); i++)
        {
            var area = new GameObject("Area").AddComponent<PackArea>();
            for (var member = 0; member < 3; member++)
            {
                area.wolves.Add(Player.AddAgent<WolfAgent>("Wolf", 8, ActionSpec.MakeDiscrete(3, 3)));
                area.wolves[member].area = area;
            }
        }
    }
}
